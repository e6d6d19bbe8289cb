"""Keep the original bytes of each header table beside what pika decodes from them.

pika loses the exact types of headers, and discards a message whose headers nest too deeply.
"""

from typing import Any

import pika.data
import pika.exceptions

_decode_table = pika.data.decode_table


class Table(dict[str | bytes, Any]):
    """The headers, less any that nest too deeply. `fields` is the raw table without its length."""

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
        table = _shallow_fields(encoded, start, end)
    table.fields = encoded[start:end]
    return table, end


def _shallow_fields(encoded: bytes, offset: int, end: int) -> Table:
    """One deep header must not hide the broker's own, which say where a message came from."""
    table = Table()
    while offset < end:
        name, offset = pika.data.decode_short_string(encoded, offset)
        try:
            table[name], offset = pika.data.decode_value(encoded, offset)
        except pika.exceptions.InvalidFrameError:  # a table or an array: its tag, size and content
            offset += 5 + int.from_bytes(encoded[offset + 1 : offset + 5], "big")
    return table
