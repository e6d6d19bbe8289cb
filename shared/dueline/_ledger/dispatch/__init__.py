"""A node's statements: they claim due runs, and share out the shards."""
