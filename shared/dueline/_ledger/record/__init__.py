"""A recorder's statements: they write commands and outcomes down."""
