"""Sends outcomes to the recorders, in batches. Runners and nodes both use it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from dueline._base import limits
from dueline._base.names import Names
from dueline._broker import Message, Nacked, Publisher
from dueline._protocol.messages import REPORT, Outcome, Pace, Report, any_awaited
from dueline_services.lifecycle import wait_for

_STALLED_S = 60
_MESSAGE_BYTES = limits.MIB // 4  # exceeded by at most one item
_BETWEEN_MESSAGES_S = 0.02
_FULL_PAUSE_S = 0.1


@dataclass(slots=True)
class _Pending:
    outcomes: Sequence[Outcome]
    pace: Pace | None
    then: Callable[[], None] | None
    unreadable: bytes | None = None
    size: int = 0


class Reporter:
    """A reporter outlives a connection: unconfirmed outcomes are sent again on the next one."""

    def __init__(self, names: Names, min_batch: int) -> None:
        """Wait briefly for `min_batch` reports to gather, as each message costs a disk sync."""
        self._min_batch = min_batch
        self._names = names
        self._pending: deque[_Pending] = deque()
        self._added = asyncio.Event()
        self._moved_at = 0.0
        self._is_awaited = False
        self.idle = asyncio.Event()
        self.idle.set()

    @property
    def is_stalled(self) -> bool:
        return not self.idle.is_set() and time.monotonic() - self._moved_at > _STALLED_S

    def report(
        self,
        outcomes: Sequence[Outcome],
        *,
        pace: Pace | None = None,
        then: Callable[[], None] | None = None,
    ) -> None:
        """Call `then` once the broker has confirmed these outcomes and all earlier ones."""
        now_us = time.time_ns() // 1000
        for outcome in outcomes:
            outcome.ended_us = now_us
        self._is_awaited |= any_awaited(outcomes)
        if (size := _size(outcomes)) > _MESSAGE_BYTES:  # together they might not fit one message
            for outcome in outcomes[:-1]:
                self._add(_Pending([outcome], None, None, size=_size([outcome])))
            outcomes, size = outcomes[-1:], _size(outcomes[-1:])
        self._add(_Pending(outcomes, pace, then, size=size))

    def forward_unreadable(self, unreadable: bytes, then: Callable[[], None]) -> None:
        """Pass a message that cannot be decoded to the recorder, to be kept as a rejection."""
        self._add(_Pending((), None, then, unreadable))

    async def run(self, publisher: Publisher) -> NoReturn:
        """Send one message at a time. Outcomes that arrive meanwhile share the next message."""
        sent_at = 0.0
        while True:
            if not self._pending:
                self.idle.set()
                self._added.clear()
                await self._added.wait()
            await self._wait_for_batch(sent_at + _BETWEEN_MESSAGES_S)
            sent_at, self._is_awaited = time.monotonic(), False
            count, body = self._next_message()
            try:
                await publisher.send(Message(self._names.outcomes, "", body))
            except Nacked:  # the queue is full, and a new connection would only repeat runs
                await asyncio.sleep(_FULL_PAUSE_S)
                continue
            self._moved_at = time.monotonic()
            for _ in range(count):
                if then := self._pending.popleft().then:
                    then()

    async def _wait_for_batch(self, until: float) -> None:
        while len(self._pending) < self._min_batch and (left_s := until - time.monotonic()) > 0:
            if self._is_awaited:
                return
            self._added.clear()
            await wait_for(self._added, left_s)

    def _add(self, item: _Pending) -> None:
        if not self._pending:
            self._moved_at = time.monotonic()
        self._pending.append(item)
        self.idle.clear()
        self._added.set()

    def _next_message(self) -> tuple[int, bytes]:
        if (unreadable := self._pending[0].unreadable) is not None:
            return 1, unreadable
        report, count, size = Report([]), 0, 0
        for item in self._pending:
            if size > _MESSAGE_BYTES or item.unreadable is not None:
                break
            count += 1
            size += item.size
            report.outcomes += item.outcomes
            if item.pace:
                report.paces.append(item.pace)
        return count, REPORT.encode(report)


def _size(outcomes: Sequence[Outcome]) -> int:
    texts = [it.error or (it.moved and it.moved.payload) for it in outcomes]
    return 100 * len(texts) + sum([len(text) for text in texts if text])
