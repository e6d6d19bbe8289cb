"""Dueline: a durable scheduler for RabbitMQ and PostgreSQL.

The public API is the names in `__all__`, and the module `dueline.testing`. No other module is.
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
from dueline.move import Move
from dueline.run import Fail, RetryAfter, Run, Signal
from dueline.workflow import Workflow

__all__ = [
    "Activity",
    "App",
    "AsyncClient",
    "Client",
    "DuelineError",
    "Fail",
    "Move",
    "NoAnswer",
    "NotSent",
    "Receipt",
    "Rejected",
    "RetryAfter",
    "Run",
    "SendError",
    "SetupError",
    "Signal",
    "Unconfirmed",
    "Workflow",
]
