"""The terms of a schedule: what its run needs besides the payload. They never change.

The ledger stores them as JSON, so a field may be added but never renamed or removed.
"""

from typing import Any

import msgspec

from dueline.retry import Retry


class Envelope(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a message goes, and what travels with its body."""

    exchange: str = ""
    routing_key: str = ""
    headers: dict[str, Any] = {}
    properties: dict[str, Any] = {}  # text that is not UTF-8 is {"base64": …}
    typed_headers: dict[str, Any] = {}  # see dueline.commands.typed_headers


class Leg(msgspec.Struct, frozen=True, omit_defaults=True):
    """The edge that a task's run travels."""

    workflow: str
    stage: str
    targets: tuple[str, ...] = ()
    signal: str | None = None
    signal_payload: str = "null"  # JSON


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    headers: dict[str, str] = {}
    retry: Retry | None = None
    timeout_us: int | None = None
    expires_us: int | None = None
    message: Envelope | None = None
    leg: Leg | None = None


def added_headers(schedule_id: str, run_id: str, tags: list[str] | None) -> dict[str, object]:
    """What Dueline adds to each message that it publishes."""
    ids: dict[str, object] = {"x-dueline-id": schedule_id, "x-dueline-run-id": run_id}
    return ids | {"x-dueline-tags": tags} if tags else ids


NO_TERMS = Terms()
_decoder = msgspec.json.Decoder(Terms)


def encode_terms(terms: Terms) -> str:
    return "{}" if terms is NO_TERMS else msgspec.json.encode(terms).decode()


def decode_terms(text: str) -> Terms:
    return NO_TERMS if text == "{}" else _decoder.decode(text)
