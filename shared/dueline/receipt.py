"""What a client returns for each command."""

from typing import Any

import msgspec


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    """What became of a command. Until a recorder has answered, it is `accepted` or `spooled`."""

    outcome: str
    id: str | None = None
    state: str | None = None
    in_flight: bool | None = None
    count: int | None = None
    schedule: dict[str, Any] | None = None
    code: str | None = None
    message: str | None = None
