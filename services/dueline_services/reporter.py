"""Sends outcomes to the recorders, in batches. Runners and nodes both use it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from dueline._base import limits
from dueline._base.names import Names
from dueline._broker import Message, Publisher
from dueline._protocol.messages import REPORT, Outcome, Pace, Report, any_awaited
from dueline_services.lifecycle import wait_for

_STALLED_S = 60
_MESSAGE_BYTES = limits.MIB // 4  # exceeded by at most one entry
_BETWEEN_MESSAGES_S = 0.02


@dataclass(slots=True)
class _Entry:
    outcomes: Sequence[Outcome]
    pace: Pace | None
    then: Callable[[], None] | None
    unreadable: bytes | None = None
    size: int = 0


class Reporter:
    """It outlives a connection: what was not confirmed goes out on the next one."""

    def __init__(self, names: Names, min_batch: int) -> None:
        """Fewer than `min_batch` reports wait a moment for more: each message costs a disk sync."""
        self._min_batch = min_batch
        self._names = names
        self._entries: deque[_Entry] = deque()
        self._work = asyncio.Event()
        self._progress_at = 0.0
        self._is_awaited = False
        self.idle = asyncio.Event()
        self.idle.set()

    @property
    def is_stalled(self) -> bool:
        return not self.idle.is_set() and time.monotonic() - self._progress_at > _STALLED_S

    def report(
        self,
        outcomes: Sequence[Outcome],
        *,
        pace: Pace | None = None,
        then: Callable[[], None] | None = None,
    ) -> None:
        """`then` is called once the broker has these outcomes, and all that came before them."""
        now_us = time.time_ns() // 1000
        for outcome in outcomes:
            outcome.ended_us = now_us
        self._is_awaited |= any_awaited(outcomes)
        if (size := _size(outcomes)) > _MESSAGE_BYTES:  # together they might not fit one message
            for outcome in outcomes[:-1]:
                self._add(_Entry([outcome], None, None, size=_size([outcome])))
            outcomes, size = outcomes[-1:], _size(outcomes[-1:])
        self._add(_Entry(outcomes, pace, then, size=size))

    def pass_on(self, unreadable: bytes, then: Callable[[], None]) -> None:
        """Have the recorder keep, as a rejection, a message that is not ours."""
        self._add(_Entry((), None, then, unreadable))

    async def run(self, publisher: Publisher) -> NoReturn:
        """One message at a time: whatever ends while it awaits its confirm shares the next."""
        sent_at = 0.0
        while True:
            if not self._entries:
                self.idle.set()
                self._work.clear()
                await self._work.wait()
            await self._wait_for_batch(sent_at + _BETWEEN_MESSAGES_S)
            sent_at, self._is_awaited = time.monotonic(), False
            count, body = self._next_message()
            await publisher.send(Message(self._names.outcomes, "", body))
            self._progress_at = time.monotonic()
            for _ in range(count):
                if then := self._entries.popleft().then:
                    then()

    async def _wait_for_batch(self, until: float) -> None:
        while len(self._entries) < self._min_batch and (left_s := until - time.monotonic()) > 0:
            if self._is_awaited:
                return
            self._work.clear()
            await wait_for(self._work, left_s)

    def _add(self, entry: _Entry) -> None:
        if not self._entries:
            self._progress_at = time.monotonic()
        self._entries.append(entry)
        self.idle.clear()
        self._work.set()

    def _next_message(self) -> tuple[int, bytes]:
        if (unreadable := self._entries[0].unreadable) is not None:
            return 1, unreadable
        report, count, size = Report([]), 0, 0
        for entry in self._entries:
            if size > _MESSAGE_BYTES or entry.unreadable is not None:
                break
            count += 1
            size += entry.size
            report.outcomes += entry.outcomes
            if entry.pace:
                report.paces.append(entry.pace)
        return count, REPORT.encode(report)


def _size(outcomes: Sequence[Outcome]) -> int:
    texts = [it.error or (it.moved and it.moved.payload) for it in outcomes]
    return 100 * len(texts) + sum([len(text) for text in texts if text])
