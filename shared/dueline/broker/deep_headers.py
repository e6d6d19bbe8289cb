"""pika blurs the types of headers, and discards a message whose headers nest too deeply.

A role must lose neither, so it keeps each table's bytes beside what pika made of them.
"""

from typing import Any

import pika.data
import pika.exceptions

_decode_table = pika.data.decode_table


class Table(dict[str | bytes, Any]):
    """Empty if it nests too deeply. `fields` is the table as it came, without its length."""

    __slots__ = ("fields",)
    fields: bytes


def tolerate_deep_headers() -> None:
    """This changes pika for the whole process, so a user's program must never call it."""
    pika.data.decode_table = _decode_and_keep


def _decode_and_keep(encoded: bytes, offset: int) -> tuple[dict[str | bytes, Any], int]:
    start = offset + 4
    end = start + int.from_bytes(encoded[offset:start], "big")
    try:
        table = Table(_decode_table(encoded, offset)[0])
    except pika.exceptions.InvalidFrameError:
        table = Table()
    table.fields = encoded[start:end]
    return table, end
