"""The web console and the JSON API. It reads through the reader, and acts by sending commands."""
