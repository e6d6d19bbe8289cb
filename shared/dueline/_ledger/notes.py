"""What console processes must all remember for a day: a logout, or a form that was used.

Notes are kept among the recorder's receipts, and are pruned with them.
"""

import hashlib

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from dueline._ledger.connection import Ledger
from dueline._ledger.statements import NOW, or_update
from dueline._ledger.tables import receipts


async def read(ledger: Ledger, name: str) -> bytes | None:
    found = await ledger.fetch(sa.select(receipts.c.answer).where(receipts.c.key == _key(name)))
    return found[0][0] if found else None


async def add(ledger: Ledger, name: str, note: bytes) -> bytes | None:
    """Write the note unless the name has one. Return the note that the name has now."""
    await ledger.fetch(_insert(name, note).on_conflict_do_nothing())
    return await read(ledger, name)


async def write(ledger: Ledger, name: str, note: bytes) -> bytes:
    await ledger.fetch(or_update(_insert(name, note)))
    return note


def _insert(name: str, note: bytes) -> postgresql.Insert:
    return postgresql.insert(receipts).values(key=_key(name), answer=note, recorded_us=NOW)


def _key(name: str) -> bytes:
    """Twice as long as the key of a receipt, so that the two never meet."""
    return hashlib.sha256(name.encode(errors="replace")).digest()
