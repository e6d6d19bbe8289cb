"""The other systems. Each module has a `Peer`, and `work` for its workers."""
