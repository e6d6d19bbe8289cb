"""The web console and the JSON API. It reads with a `StatusReader`, and acts by commands."""
