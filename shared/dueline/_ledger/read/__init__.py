"""The questions that people ask of the ledger. Nothing here changes it."""
