"""The web console and the JSON API. It reads through the board, and acts by sending commands."""
