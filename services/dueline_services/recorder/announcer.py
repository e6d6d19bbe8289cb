"""Tells the nodes what changed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable

from dueline.broker import Message, Nacked, Publisher, topology
from dueline.formats import CHANGE, GOSSIP, Change, Hint, Pace, RollCall
from dueline.ledger import ownership
from dueline.ledger.recording import Recording
from dueline.names import Names
from dueline.packs import pack_sizes
from dueline.schedule import Schedule

Timers = dict[int, tuple[int, Hint]]
"""By serial: a schedule's slot, and its timer as it now stands."""

# Sizes are said again this often while an activity runs, for the sake of nodes that have joined.
_REPEAT_SIZES_S = 1
_AFTER_NACK_S = 0.1


def note(timers: Timers, schedules: Iterable[Schedule]) -> None:
    for schedule in schedules:
        timers[schedule.serial] = (
            schedule.slot,
            (schedule.serial, schedule.version, schedule.wake_us),
        )


class Announcer:
    def __init__(self, publisher: Publisher, names: Names) -> None:
        self._publisher = publisher
        self._names = names
        self.reload_revision = 0
        self._sizes_said: dict[str, int] = {}
        self._sizes_since = 0.0

    async def announce(
        self, timers: Timers, recording: Recording, barriers: Iterable[str] = ()
    ) -> None:
        """Return once every node is sure to learn of these timers."""
        by_shard: defaultdict[int, list[Hint]] = defaultdict(list)
        for slot, hint in timers.values():
            by_shard[recording.shard_of_slot[slot]].append(hint)
        try:
            await self._publisher.send(
                *(self._message(topology.shard_key(n), Change(its)) for n, its in by_shard.items()),
                *(self._message(topology.barrier_key(k), Change(barrier=k)) for k in barriers),
            )
        except Nacked:
            # Some node's queue is on a broker that is dead or cut off. It may live, and have
            # missed this, so all are asked to reload. The pause keeps that from being constant.
            self.reload_revision = await ownership.ask_for_reload(recording.ledger)
            call = GOSSIP.encode(RollCall(self.reload_revision))
            await self._publisher.publish(
                Message(self._names.heartbeats, "", call, mandatory=False, persistent=False)
            )
            await asyncio.sleep(_AFTER_NACK_S)

    def pass_on_paces(self, paces: Iterable[Pace]) -> None:
        if time.monotonic() > self._sizes_since + _REPEAT_SIZES_S:
            self._sizes_said, self._sizes_since = {}, time.monotonic()
        if news := dict(pack_sizes(paces).items() - self._sizes_said.items()):
            self._sizes_said |= news
            self._publisher.publish(self._message(topology.PACE_KEY, Change(pack_sizes=news)))

    def _message(self, key: str, change: Change) -> Message:
        # Nobody need be listening: a node loads from the ledger after it has bound.
        return Message(
            self._names.changes, key, CHANGE.encode(change), mandatory=False, persistent=False
        )
