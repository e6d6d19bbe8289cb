"""Turns a filter into commands, a batch at a time."""

from collections.abc import AsyncIterator
from functools import partial

from dueline._base.text import quoted, suggestion
from dueline._ledger.read import searching, targets
from dueline._views.filters import Filter
from dueline._views.schedules import View
from dueline.errors import WrongCall
from dueline_services.status.ledger_link import LedgerLink

_BATCH = 1_000
_FEW = 10_000
_SEARCHING_S = 0.2


async def commands(
    link: LedgerLink, wanted: Filter, op: str, mark: int | None
) -> AsyncIterator[list[View]]:
    if op not in targets.OPS:
        raise WrongCall(f"The action is {quoted(op)}. {suggestion(op, targets.OPS)}")
    until = await link.ask(targets.newest) if mark is None else mark
    async for serials in _matches(link, wanted, until):
        for start in range(0, len(serials), _BATCH):
            # Checked only now, so that little can happen to an id before its command is sent.
            batch = serials[start : start + _BATCH]
            if found := await link.ask(partial(targets.among, wanted=wanted, op=op, serials=batch)):
                yield [
                    {"op": op, "id": it.id} | ({"run_id": it.run_id} if it.run_id else {})
                    for it in found
                ]


async def _matches(link: LedgerLink, wanted: Filter, until: int) -> AsyncIterator[list[int]]:
    found = await link.ask(lambda ledger: searching.find(ledger, wanted, _FEW, _SEARCHING_S))
    if not found.rest:
        yield sorted({serial for serial in found.serials if serial <= until})
        return
    after = 0
    while after < until:
        step = partial(targets.next_serials, wanted=wanted, after=after, until=until)
        serials, after = await link.ask(step)
        yield serials
