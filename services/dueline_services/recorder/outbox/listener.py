"""Tells the relay when the outbox may hold something new."""

import asyncio
from typing import Protocol

from dueline._base.log import log
from dueline._ledger import Ledger
from dueline._ledger.record import outbox
from dueline.errors import SetupError

_TRIAL_S = 5
_POLL_S = 1
_RARE_POLL_S = 300


class Listener(Protocol):
    async def wait(self) -> None: ...

    async def forget(self) -> None:
        """Call this before reading the outbox, which covers every notification so far."""


async def start(ledger: Ledger, other: Ledger, *, trusted: bool, reconcile_s: float) -> Listener:
    """Listen on `ledger`, and check that a notification sent through `other` arrives.

    Behind a pooler the outbox is polled instead, unless the URL is `trusted`. A LISTEN there would
    stay on a server connection that other clients go on to use.
    """
    if not trusted and ledger.is_pooled:
        log.warning(
            "DUELINE_DATABASE_URL leads to a pooler, where LISTEN cannot be relied on, so the "
            "outbox is polled: every %g s until it is first used, then every %g s. If you use "
            "`session=` or `submit()`, set DUELINE_LISTEN_URL to a direct URL.",
            reconcile_s or _RARE_POLL_S,
            _POLL_S,
        )
        return _Polling(ledger, reconcile_s or _RARE_POLL_S)
    await ledger.listen(outbox.channel(ledger))
    await outbox.notify(other)
    if not await ledger.notified(_TRIAL_S):
        raise SetupError(
            "A notification sent through DUELINE_DATABASE_URL was not heard, so commands would "
            "stay in the outbox. Set DUELINE_LISTEN_URL to the same database, with no pooler in "
            "transaction mode between."
        )
    return _Listening(ledger)


class _Listening:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def wait(self) -> None:
        await self._ledger.notified(None)

    async def forget(self) -> None:
        await self._ledger.notified(0)


class _Polling:
    """Polls rarely until the outbox is first used, so that an idle namespace stays quiet."""

    def __init__(self, ledger: Ledger, rare_s: float) -> None:
        self._ledger = ledger
        self._rare_s = rare_s
        self._is_used = False

    async def wait(self) -> None:
        self._is_used = self._is_used or await outbox.last_number(self._ledger) > 0
        await asyncio.sleep(_POLL_S if self._is_used else self._rare_s)

    async def forget(self) -> None:
        pass
