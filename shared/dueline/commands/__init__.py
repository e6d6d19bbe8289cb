"""Commands: their JSON on the wire, and the one set of rules that checks it."""

from dueline.commands.model import (
    Cancel,
    CancelTag,
    Command,
    Create,
    Due,
    Get,
    Reschedule,
    RetryRun,
)
from dueline.commands.parse import id_of, parse_command, parse_retry
from dueline.commands.split import split_message

__all__ = [
    "Cancel",
    "CancelTag",
    "Command",
    "Create",
    "Due",
    "Get",
    "Reschedule",
    "RetryRun",
    "id_of",
    "parse_command",
    "parse_retry",
    "split_message",
]
