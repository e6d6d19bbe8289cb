"""The roles of a Dueline cluster, and the command line that starts them. Not a public API."""
