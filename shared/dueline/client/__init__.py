"""The Python way to send commands."""

from dueline.client.async_client import AsyncClient
from dueline.client.client import Client
from dueline.receipt import Receipt

__all__ = ["AsyncClient", "Client", "Receipt"]
