"""The answers that a recorder remembers, so that a second copy of a message changes nothing."""

import zlib
from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from dueline._base.durations import DAY
from dueline._ledger.connection import Ledger
from dueline._ledger.prepared import Prepared
from dueline._ledger.statements import as_json, insert_records, or_update, param, sql
from dueline._ledger.tables import receipts
from dueline._ledger.tables import unacked as unacked_table

KEEP_US = DAY
_LONGEST_PLAIN = 2_000


class StoredAnswer(msgspec.Struct, gc=False):
    key: bytes
    answer: bytes


_FIND = Prepared("""
    select key, answer from {ns}.receipts
    where key = any(array(select decode(json_array_elements_text(%(keys)s), 'base64')))
      and recorded_us + %(keep_us)s > %(now_us)s
""")
_ADD = Prepared(
    sql(or_update(insert_records(receipts, ("key", "answer"), recorded_us=param("now_us"))))
)
_SET_UNACKED = sql(
    sa.delete(unacked_table).where(unacked_table.c.position > 0),
    insert_records(unacked_table, unacked_table.c.keys()),
)


async def find(ledger: Ledger, keys: Collection[bytes], now_us: int) -> dict[bytes, StoredAnswer]:
    if not keys:
        return {}
    found = await ledger.fetch(_FIND, keys=as_json(keys), keep_us=KEEP_US, now_us=now_us)
    return {row[0]: _read(*row) for row in found}


def add(ledger: Ledger, answers: list[StoredAnswer], now_us: int) -> None:
    if answers:
        ledger.write(_ADD, rows=_rows(answers), now_us=now_us)


async def unacked(ledger: Ledger) -> list[StoredAnswer]:
    kept = unacked_table.c
    found = await ledger.fetch(sa.select(kept.key, kept.answer).order_by(kept.position))
    return [_read(*row) for row in found]


def set_unacked(ledger: Ledger, answers: list[StoredAnswer]) -> None:
    ledger.write(_SET_UNACKED, rows=_rows(answers))


def _rows(answers: list[StoredAnswer]) -> str:
    return as_json(
        [
            {"position": position, "key": it.key, "answer": _deflated(it.answer)}
            for position, it in enumerate(answers, 1)
        ]
    )


def _deflated(answer: bytes) -> bytes:
    """Compressing a long answer here costs a third of what PostgreSQL would spend on it."""
    return zlib.compress(answer, 1) if len(answer) > _LONGEST_PLAIN else answer


def _read(key: bytes, stored: bytes) -> StoredAnswer:
    return StoredAnswer(key, stored if stored.startswith((b"{", b"[")) else zlib.decompress(stored))
