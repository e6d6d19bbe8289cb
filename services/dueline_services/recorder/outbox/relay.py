"""Moves the outbox into the commands queue, and deletes each row once RabbitMQ confirms it.

Every relay sends the oldest rows first, under their own message ids, and a second copy changes
nothing. So the order holds however many relays overlap. They take turns only to save work.
"""

import asyncio
import time

from dueline._base.log import log
from dueline._broker import ChannelClosed, Connection, Message, Nacked, Publisher
from dueline._ledger import Ledger
from dueline._ledger.record import outbox
from dueline._ledger.record.outbox import Entry
from dueline.errors import Unavailable
from dueline_services.lifecycle import race
from dueline_services.recorder.outbox.listener import Listener

_TURN_S = 2  # the ledger ends a transaction that is silent for much longer
_FULL_PAUSE_S = 0.1
_ONE_BY_ONE_S = 60
_PRECONDITION_FAILED = 406

Problems = list[Unavailable | None]


class Relay:
    def __init__(self, ledger: Ledger, listener: Listener, sending: Connection) -> None:
        self.caught_up = asyncio.Event()
        """Set once the rows that were there at the start are in the queue, or it is full."""
        self._ledger = ledger
        self._listener = listener
        self._sending = sending
        self._publisher: Publisher | None = None
        self._one_by_one_until = 0.0
        self._suspects = 0  # one of this many oldest rows is too large for RabbitMQ

    async def run(self, stopping: asyncio.Event) -> None:
        backlog_end = await outbox.last_number(self._ledger)
        while not stopping.is_set():
            await self._listener.forget()
            entries = await self._relay_oldest()
            if not entries or entries[0].number > backlog_end:
                self.caught_up.set()
            if not entries:
                await race(self._listener.wait(), stopping.wait())
        self.caught_up.set()

    async def _relay_oldest(self) -> list[Entry]:
        # A nearly full queue could refuse one row and take the next, which would reorder them.
        singly = self._suspects or time.monotonic() < self._one_by_one_until
        async with outbox.turn(self._ledger, 1 if singly else None) as entries:
            if not entries:
                return []
            confirms = await self._publish(entries)
            await asyncio.wait([confirms], timeout=_TURN_S)
            if in_time := confirms.done():
                await self._remove_confirmed(entries, confirms.result())
        if not in_time:
            await self._remove_confirmed(entries, await confirms)
        self._suspects = max(self._suspects - 1, 0)
        for entry, problem in zip(entries, confirms.result(), strict=True):
            if problem:
                await self._handle_refusal(problem, entry, len(entries))
                break
        return entries

    async def _publish(self, entries: list[Entry]) -> "asyncio.Future[Problems]":
        if not (self._publisher and self._publisher.is_open):
            self._publisher = await self._sending.publisher()
        return asyncio.gather(*(self._publisher.publish(self._message(it)) for it in entries))

    def _message(self, entry: Entry) -> Message:
        properties = {"content_type": "application/json", "message_id": entry.message_id}
        return Message(self._ledger.names.commands, "", entry.body, properties)

    async def _remove_confirmed(self, entries: list[Entry], problems: Problems) -> None:
        confirmed = [entry for entry, problem in zip(entries, problems, strict=True) if not problem]
        await outbox.remove(self._ledger, confirmed)

    async def _handle_refusal(self, problem: Unavailable, entry: Entry, sent: int) -> None:
        """`entry` is the first of those sent that RabbitMQ did not confirm."""
        if isinstance(problem, Nacked):
            if time.monotonic() > self._one_by_one_until:
                log.warning("the commands queue is full; the outbox waits for room")
            self._one_by_one_until = time.monotonic() + _ONE_BY_ONE_S
            self.caught_up.set()  # only recording can make room
            await asyncio.sleep(_FULL_PAUSE_S)
        elif not (isinstance(problem, ChannelClosed) and problem.code == _PRECONDITION_FAILED):
            raise problem
        elif sent > 1:
            self._suspects = sent
        else:
            self._suspects = 0
            reason = f"{problem}. Submit smaller commands, or raise its `max_message_size`."
            await outbox.reject(self._ledger, entry, "too_large", reason)
            log.warning("rejected a command from the outbox; see `dueline rejected`. %s", reason)
