"""Dueline: a durable scheduler for RabbitMQ and PostgreSQL.

The names in `__all__` are the public API. The modules of this package are not.
"""

from dueline.activity import Activity
from dueline.app import App
from dueline.client import AsyncClient, Client, Receipt
from dueline.errors import (
    DuelineError,
    NoAnswer,
    NotSent,
    Rejected,
    SendError,
    SetupError,
    Unconfirmed,
)
from dueline.run import Fail, RetryAfter, Run

__all__ = [
    "Activity",
    "App",
    "AsyncClient",
    "Client",
    "DuelineError",
    "Fail",
    "NoAnswer",
    "NotSent",
    "Receipt",
    "Rejected",
    "RetryAfter",
    "Run",
    "SendError",
    "SetupError",
    "Unconfirmed",
]
