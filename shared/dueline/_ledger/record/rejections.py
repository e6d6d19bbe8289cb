"""Inputs that were refused, with their bytes and the reason."""

import msgspec

from dueline._base import limits
from dueline._ledger.connection import Ledger
from dueline._ledger.statements import as_json, insert_records, param, sql
from dueline._ledger.tables import rejections


class Rejection(msgspec.Struct):
    code: str
    message: str
    body: bytes
    id: str | None = None
    message_id: str | None = None
    position: int | None = None
    envelope: str | None = None  # JSON, for a message from a delayed exchange

    def __post_init__(self) -> None:
        self.body = self.body[: limits.REJECTED_BYTES]


_ADD = sql(insert_records(rejections, Rejection.__struct_fields__, rejected_us=param("now_us")))


def add(ledger: Ledger, refused: list[Rejection], now_us: int) -> None:
    if refused:
        ledger.write(_ADD, rows=as_json(refused), now_us=now_us)
