"""Commands: their JSON on the wire, and the one set of rules that checks it."""

from dueline._commands.fields import parse_retry
from dueline._commands.model import (
    ById,
    Cancel,
    CancelTag,
    Command,
    ControlQueue,
    Create,
    Declare,
    Due,
    Get,
    Pause,
    Reschedule,
    Resume,
    RetryRun,
    SendSignal,
    Trigger,
)
from dueline._commands.parse import id_of, parse_command
from dueline._commands.split import split_message

__all__ = [
    "ById",
    "Cancel",
    "CancelTag",
    "Command",
    "ControlQueue",
    "Create",
    "Declare",
    "Due",
    "Get",
    "Pause",
    "Reschedule",
    "Resume",
    "RetryRun",
    "SendSignal",
    "Trigger",
    "id_of",
    "parse_command",
    "parse_retry",
    "split_message",
]
