"""PostgreSQL. This is the only package with SQL: one named statement for each transition."""

from dueline._ledger.connection import Conflict, Ledger, Refused
