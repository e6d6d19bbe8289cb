"""Inputs that were refused, with their bytes and the reason."""

import codecs
import contextlib
from typing import Any

import msgspec

from dueline._base.times import format_time
from dueline._ledger.connection import Ledger, Row
from dueline._ledger.statements import as_json, insert_records, param, sql
from dueline._ledger.tables import rejections
from dueline._views.schedules import body_fields


class Rejection(msgspec.Struct):
    code: str
    message: str
    body: bytes
    id: str | None = None
    message_id: str | None = None
    position: int | None = None
    envelope: str | None = None  # JSON, for a message from a delayed exchange


_ADD = sql(insert_records(rejections, Rejection.__struct_fields__, rejected_us=param("now_us")))


def add(ledger: Ledger, refused: list[Rejection], now_us: int) -> None:
    if refused:
        ledger.write(_ADD, rows=as_json(refused), now_us=now_us)


async def latest(
    ledger: Ledger,
    limit: int,
    *,
    before: int | None = None,
    schedule_id: str | None = None,
    most_bytes: int = 2**30,
) -> list[dict[str, Any]]:
    """Newest first, from below the number `before`. A body not in UTF-8 comes as `body_base64`."""
    rows = await ledger.fetch(
        """
        select number, rejected_us, id, message_id, position, code, message, envelope,
               substring(body for %(most_bytes)s), octet_length(body)
        from {ns}.rejections
        where (%(before)s::bigint is null or number < %(before)s)
          and (%(id)s::text is null or id is not null and left(id, 200) = %(id)s)
        order by number desc limit %(limit)s
        """,
        limit=limit,
        before=before,
        id=schedule_id,
        most_bytes=most_bytes,
    )
    return [_view(row) for row in rows]


def _view(row: Row) -> dict[str, Any]:
    number, at_us, schedule_id, message_id, position, code, message, envelope, body, size = row
    if len(body) < size:
        with contextlib.suppress(UnicodeDecodeError):  # the cut may have split a character
            body = codecs.getincrementaldecoder("utf-8")().decode(body).encode()
    return (
        {
            "number": number,
            "rejected_at": format_time(at_us),
            "id": schedule_id,
            "message_id": message_id,
            "position": position,
            "code": code,
            "message": message,
            "size": size,
            "cut": len(body) < size,
        }
        | ({"envelope": msgspec.json.decode(envelope)} if envelope else {})
        | body_fields(body)
    )
