"""The node's own logic in a seeded world: virtual time, and models of the ledger and the broker."""
