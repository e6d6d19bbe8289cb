"""Reads the commands that were rejected."""

import codecs
import contextlib
from typing import Any

import msgspec
import sqlalchemy as sa

from dueline._base.times import format_time
from dueline._ledger.connection import Ledger
from dueline._ledger.tables import rejections
from dueline._views.rejections import Rejection
from dueline._views.schedules import body_fields

PREVIEW_BYTES = 500


async def latest(
    ledger: Ledger,
    limit: int,
    *,
    before: int | None = None,
    schedule_id: str | None = None,
    most_bytes: int = 2**30,
) -> list[Rejection]:
    """Newest first, from below the number `before`. Each body is cut to `most_bytes`."""
    it = rejections.c
    body, size = sa.func.substr(it.body, 1, most_bytes), sa.func.octet_length(it.body)
    columns = {str(column.name): column for column in it} | {"body": body, "size": size}
    query = sa.select(*columns.values()).order_by(it.number.desc()).limit(limit)
    if before is not None:
        query = query.where(it.number < sa.literal(before, sa.BigInteger))
    if schedule_id is not None:  # as the index has it
        query = query.where(it.id.is_not(None), sa.literal_column("left(id, 200)") == schedule_id)
    return [_view(dict(zip(columns, row, strict=True))) for row in await ledger.fetch(query)]


def _view(row: dict[str, Any]) -> Rejection:
    body, envelope = row.pop("body"), row.pop("envelope")
    row |= {"rejected_at": format_time(row.pop("rejected_us")), "cut": len(body) < row["size"]}
    if row["cut"]:
        with contextlib.suppress(UnicodeDecodeError):  # the cut may have split a character
            body = codecs.getincrementaldecoder("utf-8")().decode(body).encode()
    if envelope:
        row["envelope"] = msgspec.json.decode(envelope)
    return msgspec.convert({**row, **body_fields(body)}, Rejection)
