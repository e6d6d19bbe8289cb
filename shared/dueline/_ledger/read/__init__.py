"""The questions that people ask of the ledger. Nothing here changes it."""

ONE_INSTANT = """
    set transaction isolation level repeatable read, read only;
    set local idle_in_transaction_session_timeout = '60s';
"""
"""Begins a transaction in which every statement sees the same rows."""
