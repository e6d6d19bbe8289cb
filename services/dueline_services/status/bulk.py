"""Turns a filter into commands, a batch at a time."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from dueline._base.text import quoted, suggestion
from dueline._ledger.read import search, targets
from dueline._views.filters import Filter
from dueline.errors import WrongCall
from dueline_services.status.ledger_pool import LedgerPool

Batches = AsyncIterator[list[dict[str, Any]]]

_BATCH = 1_000
_FEW = 10_000
_SEARCHING_S = 0.2


async def commands(pool: LedgerPool, wanted: Filter, op: str, mark: int | None) -> Batches:
    if op not in targets.OPS:
        raise WrongCall(f"The action is {quoted(op)}. {suggestion(op, targets.OPS)}")
    if op == "retry" and not wanted.states:  # naming the state brings in the runs of series
        wanted = replace(wanted, states=["failed"])
    until = await pool.ask(targets.newest) if mark is None else mark
    async for serials in _matches(pool, wanted, until):
        for start in range(0, len(serials), _BATCH):
            # Checked only now, so that little can happen to an id before its command is sent.
            if batch := await pool.ask(
                targets.commands, wanted, op, serials[start : start + _BATCH]
            ):
                yield batch


async def _matches(pool: LedgerPool, wanted: Filter, until: int) -> AsyncIterator[list[int]]:
    found = await pool.ask(search.find, wanted, _FEW, _SEARCHING_S)
    if not found.rest:
        yield sorted({serial for serial in found.serials if serial <= until})
        return
    after = 0
    while after < until:
        serials, after = await pool.ask(targets.next_serials, wanted, after, until)
        yield serials
