"""Inputs that were refused, with their bytes and the reason."""

from typing import Any

import msgspec

from dueline.ledger.connection import Ledger, as_json
from dueline.times import format_time
from dueline.views import body_fields


class Rejection(msgspec.Struct):
    code: str
    message: str
    body: bytes
    id: str | None = None
    message_id: str | None = None
    position: int | None = None
    envelope: str | None = None  # JSON, for a message from a delayed exchange


def add(ledger: Ledger, rejections: list[Rejection], now_us: int) -> None:
    if rejections:
        ledger.write(
            """
            insert into {ns}.rejections
                (rejected_us, position, id, message_id, code, message, envelope, body)
            select %(now_us)s, position, id, message_id, code, message, envelope,
                   decode(body, 'base64')
            from json_to_recordset(%(rows)s) given (
                position integer, id text, message_id text, code text, message text,
                envelope text, body text)
            """,
            rows=as_json(rejections),
            now_us=now_us,
        )


async def latest(ledger: Ledger, limit: int) -> list[dict[str, Any]]:
    """Newest first. A body that is not UTF-8 comes as `body_base64`."""
    rows = await ledger.fetch(
        """
        select rejected_us, id, message_id, position, code, message, envelope, body
        from {ns}.rejections order by number desc limit %(limit)s
        """,
        limit=limit,
    )
    return [
        {
            "rejected_at": format_time(rejected_us),
            "id": schedule_id,
            "message_id": message_id,
            "position": position,
            "code": code,
            "message": message,
        }
        | ({"envelope": msgspec.json.decode(envelope)} if envelope else {})
        | body_fields(body)
        for rejected_us, schedule_id, message_id, position, code, message, envelope, body in rows
    ]
