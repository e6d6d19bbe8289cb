"""The recorder turns commands and outcomes into ledger rows, then announces what changed."""
