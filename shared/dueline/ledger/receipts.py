"""What the recorder remembers of a message, so that a second copy changes nothing."""

from collections.abc import Collection

import msgspec

from dueline.durations import DAY
from dueline.ledger.connection import Ledger, as_json
from dueline.ledger.prepared import Often

KEEP_US = DAY
_GIVEN = "json_to_recordset(%(rows)s) given (key text, answer text)"


class Receipt(msgspec.Struct, gc=False):
    key: bytes
    answer: bytes


async def find(ledger: Ledger, keys: Collection[bytes], now_us: int) -> dict[bytes, Receipt]:
    if not keys:
        return {}
    rows = await ledger.fetch(
        Often("""
        select key, answer from {ns}.receipts
        where key = any(array(select decode(json_array_elements_text(%(keys)s), 'base64')))
          and recorded_us + %(keep_us)s > %(now_us)s
        """),
        keys=as_json(keys),
        keep_us=KEEP_US,
        now_us=now_us,
    )
    return {row[0]: Receipt(*row) for row in rows}


def add(ledger: Ledger, receipts: list[Receipt], now_us: int) -> None:
    if receipts:
        ledger.write(
            Often(f"""
            insert into {{ns}}.receipts (key, recorded_us, answer)
            select decode(key, 'base64'), %(now_us)s, decode(answer, 'base64')
            from {_GIVEN}
            on conflict (key) do update
            set (recorded_us, answer) = (excluded.recorded_us, excluded.answer)
            """),
            rows=as_json(receipts),
            now_us=now_us,
        )


async def unacked(ledger: Ledger) -> list[Receipt]:
    rows = await ledger.fetch("select key, answer from {ns}.unacked order by position")
    return [Receipt(*row) for row in rows]


def set_unacked(ledger: Ledger, receipts: list[Receipt]) -> None:
    ledger.write(
        """
        delete from {ns}.unacked where position > 0;
        insert into {ns}.unacked (position, key, answer)
        select position, decode(key, 'base64'), decode(answer, 'base64')
        from rows from (json_to_recordset(%(rows)s) as (key text, answer text))
            with ordinality given (key, answer, position)
        """,
        rows=as_json(receipts),
    )
