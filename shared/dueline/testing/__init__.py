"""Test an application's scheduling with no server. The names in `__all__` are public."""

from dueline.testing.records import Attempt, Message, Scheduled
from dueline.testing.sandbox import AsyncSandbox, Sandbox

__all__ = ["AsyncSandbox", "Attempt", "Message", "Sandbox", "Scheduled"]
