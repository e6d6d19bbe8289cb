"""pika discards a message whose headers nest too deeply. A role must keep it, less its headers."""

from typing import Any

import pika.data
import pika.exceptions

_decode_table = pika.data.decode_table


def tolerate_deep_headers() -> None:
    """This changes pika for the whole process, so a user's program must never call it."""
    pika.data.decode_table = _decode_or_skip


def _decode_or_skip(encoded: bytes, offset: int) -> tuple[dict[str | bytes, Any], int]:
    try:
        return _decode_table(encoded, offset)
    except pika.exceptions.InvalidFrameError:
        return {}, offset + 4 + int.from_bytes(encoded[offset : offset + 4], "big")
