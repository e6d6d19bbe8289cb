"""What the recorder remembers of a message, so that a second copy changes nothing."""

import zlib
from collections.abc import Collection

import msgspec

from dueline._base.durations import DAY
from dueline._ledger.connection import Ledger, as_json
from dueline._ledger.prepared import Prepared

KEEP_US = DAY
_LONGEST_PLAIN = 2_000
_GIVEN = "json_to_recordset(%(rows)s) given (key text, answer text)"


class StoredAnswer(msgspec.Struct, gc=False):
    key: bytes
    answer: bytes


async def find(ledger: Ledger, keys: Collection[bytes], now_us: int) -> dict[bytes, StoredAnswer]:
    if not keys:
        return {}
    rows = await ledger.fetch(
        Prepared("""
        select key, answer from {ns}.receipts
        where key = any(array(select decode(json_array_elements_text(%(keys)s), 'base64')))
          and recorded_us + %(keep_us)s > %(now_us)s
        """),
        keys=as_json(keys),
        keep_us=KEEP_US,
        now_us=now_us,
    )
    return {row[0]: _read(*row) for row in rows}


def add(ledger: Ledger, receipts: list[StoredAnswer], now_us: int) -> None:
    if receipts:
        ledger.write(
            Prepared(f"""
            insert into {{ns}}.receipts (key, recorded_us, answer)
            select decode(key, 'base64'), %(now_us)s, decode(answer, 'base64')
            from {_GIVEN}
            on conflict (key) do update
            set (recorded_us, answer) = (excluded.recorded_us, excluded.answer)
            """),
            rows=_rows(receipts),
            now_us=now_us,
        )


async def unacked(ledger: Ledger) -> list[StoredAnswer]:
    rows = await ledger.fetch("select key, answer from {ns}.unacked order by position")
    return [_read(*row) for row in rows]


def set_unacked(ledger: Ledger, receipts: list[StoredAnswer]) -> None:
    ledger.write(
        """
        delete from {ns}.unacked where position > 0;
        insert into {ns}.unacked (position, key, answer)
        select position, decode(key, 'base64'), decode(answer, 'base64')
        from rows from (json_to_recordset(%(rows)s) as (key text, answer text))
            with ordinality given (key, answer, position)
        """,
        rows=_rows(receipts),
    )


def _rows(receipts: list[StoredAnswer]) -> str:
    """A bulk message's answer is deflated here, at a third of what the server would spend on it."""
    return as_json(
        [
            StoredAnswer(it.key, zlib.compress(it.answer, 1))
            if len(it.answer) > _LONGEST_PLAIN
            else it
            for it in receipts
        ]
    )


def _read(key: bytes, stored: bytes) -> StoredAnswer:
    return StoredAnswer(key, stored if stored.startswith((b"{", b"[")) else zlib.decompress(stored))
