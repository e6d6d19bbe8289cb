"""What a recorder does to a store: read the rows that an input names, apply the rules, write.

The store is the ledger in production, and memory in `dueline.testing`.
"""

from dueline._rules.apply.commands import Clerk, Result, rejected
from dueline._rules.apply.outcomes import settle_all
from dueline._rules.apply.store import Store

__all__ = ["Clerk", "Result", "Store", "rejected", "settle_all"]
