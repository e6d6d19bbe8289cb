"""What a recorder does to a store: read the rows that an input names, apply the rules, write.

The store is the ledger in production, and memory in `dueline.testing`.
"""

from dueline.clerk.commands import Clerk, Result, rejected
from dueline.clerk.outcomes import settle_all
from dueline.clerk.store import Store

__all__ = ["Clerk", "Result", "Store", "rejected", "settle_all"]
