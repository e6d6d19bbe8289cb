"""Test an application's scheduling with no server. The names in `__all__` are public."""

from dueline.testing.base import Tolerated
from dueline.testing.matching import Criteria, Target
from dueline.testing.records import Attempt, Message, Scheduled
from dueline.testing.sandbox import AsyncSandbox, Sandbox

__all__ = [
    "AsyncSandbox",
    "Attempt",
    "Criteria",
    "Message",
    "Sandbox",
    "Scheduled",
    "Target",
    "Tolerated",
]
