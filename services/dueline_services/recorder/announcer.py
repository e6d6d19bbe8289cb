"""Tells the nodes what changed."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dueline.broker import Message, Publisher, topology
from dueline.formats import CHANGE, Change, Hint, Pace
from dueline.names import Names
from dueline.packs import pack_sizes
from dueline.schedule import Schedule

Timers = dict[int, tuple[int, Hint]]
"""By serial: a schedule's slot, and its timer as it now stands."""

# Sizes are said again this often while an activity runs, for the sake of nodes that have joined.
_REPEAT_SIZES_S = 1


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
        self._sizes_said: dict[str, int] = {}
        self._sizes_since = 0.0

    async def announce(
        self, timers: Timers, shard_of_slot: Sequence[int], barriers: Iterable[str] = ()
    ) -> None:
        """Return once the broker has confirmed it all."""
        by_shard: defaultdict[int, list[Hint]] = defaultdict(list)
        for slot, hint in timers.values():
            by_shard[shard_of_slot[slot]].append(hint)
        await self._publisher.send(
            *(self._message(topology.shard_key(n), Change(hints)) for n, hints in by_shard.items()),
            *(self._message(topology.barrier_key(key), Change(barrier=key)) for key in barriers),
        )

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
