"""The Python way to send commands."""

from dueline.client.client import Client
from dueline.client.request import Receipt

__all__ = ["Client", "Receipt"]
