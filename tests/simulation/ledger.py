"""A model of the ledger: the statements of `dueline._ledger`, with the same guards.

Each statement takes effect at one instant. Races inside a statement are left to the tests that
run on PostgreSQL.
"""

import itertools
from dataclasses import replace

from dueline._base.durations import SECOND
from dueline._ledger.dispatch.claims import MAX_AHEAD_US, Claim, Claimed
from dueline._model.shards import Layout, Shard, spread

SLOTS = 32  # few, so that moving one matters


def slot(row):
    return row.slot % SLOTS


class Ledger:
    def __init__(self, world, shards):
        self._world = world
        self.rows = {}  # live schedules, by serial
        self.locked = set()  # serials in the recorder's transaction
        self.recording = False
        self.statements = 0  # by nodes
        self.revision = self._reload_revision = 1
        self.shards = {number: Shard(number) for number in range(shards)}
        self.shard_of_slot = [each % shards for each in range(SLOTS)]
        self._moving_to = {}
        self._numbers = itertools.count(shards)

    def clock(self):
        return self._world.now_us

    def page(self, slots, after, limit):
        timers = [
            (row.wake_us, row.serial, row.version)
            for row in self.rows.values()
            if row.wake_us is not None and (row.wake_us, row.serial) > after and slot(row) in slots
        ]
        return sorted(timers)[:limit]

    def claim(self, serials, epochs, max_bytes):
        mine = self._unchanged(epochs)
        rows = [self.rows[serial] for serial in set(serials) if serial in self.rows]
        seen = [
            (row.wake_us, row.serial, row, shard)
            for row in rows
            if (shard := self.shard_of_slot[slot(row)]) in mine
            and row.wake_us is not None
            and (row.epoch or 0) < epochs[shard]
        ]
        claimed, size = Claimed([], [], [], self.clock()), 0
        for wake_us, serial, row, shard in sorted(seen):
            payload = _payload(serial, max_bytes)
            if wake_us > claimed.now_us + MAX_AHEAD_US or size >= max_bytes:
                claimed.waiting.append((wake_us, serial, row.version))
            elif serial in self.locked:
                claimed.locked.append((wake_us, serial, row.version))
            else:
                row.interruptions = max(row.interruptions, int(row.epoch is not None))
                row.state, row.epoch = "dispatched", epochs[shard]
                row.version += 1
                row.dispatch += 1
                claimed.claims.append(_claim_of(row, shard, payload))
            size += len(payload)
        return claimed

    def mark_sent(self, versions):
        seen = {
            serial
            for serial, version in versions.items()
            if serial in self.rows and self.rows[serial].version == version
        }
        for serial in seen - self.locked:
            self.rows[serial].wake_us = None
        return seen & self.locked

    def layout(self):
        shards = {}
        for number, shard in self.shards.items():
            slots = frozenset(n for n, holder in enumerate(self.shard_of_slot) if holder == number)
            moving = not slots.isdisjoint(self._moving_to)
            shards[number] = replace(shard, slots=slots, moving=moving)
        return Layout(self.revision, shards, self._reload_revision)

    def set_owner(self, epochs, owner):
        self.revision += 1
        for number in self._unchanged(epochs):
            self._update(number, owner=owner, epoch=self.revision)
        return self.layout()

    def move_slots(self, epochs):
        self.revision = self._reload_revision = self.revision + 1
        mine = self._unchanged(epochs)
        moved = [each for each in self._moving_to if self.shard_of_slot[each] in mine]
        for each in moved:
            self.shard_of_slot[each] = self._moving_to.pop(each)
        for row in self.rows.values():
            is_near = row.wake_us is not None and row.wake_us <= self.clock() + SECOND
            if is_near and row.epoch and slot(row) in moved:
                row.epoch = 0
        self._note_emptied()
        return self.layout()

    def delete_retired(self, grace_us):
        self.revision += 1
        self.shards = {
            number: shard
            for number, shard in self.shards.items()
            if shard.emptied_us is None or shard.emptied_us > self.clock() - grace_us
        }
        return self.layout()

    def in_use(self):
        return [number for number, shard in self.shards.items() if not shard.retired]

    def add(self, count):
        self.revision += 1
        for number in itertools.islice(self._numbers, count):
            self.shards[number] = Shard(number, epoch=self.revision)
        self._plan()

    def retire(self, number):
        self.revision += 1
        self._update(number, retired=True)
        self._plan()

    def _plan(self):
        planned = dict(enumerate(self.shard_of_slot)) | self._moving_to
        planned |= spread(planned, self.in_use())
        self._moving_to = {n: to for n, to in planned.items() if to != self.shard_of_slot[n]}
        self._note_emptied()
        shards = self.layout().shards.values()
        unowned = {each.number: each.epoch for each in shards if each.moving and not each.owner}
        if unowned and not self.recording:
            self.move_slots(unowned)

    def _note_emptied(self):
        for number, shard in self.shards.items():
            if shard.retired and shard.emptied_us is None and number not in self.shard_of_slot:
                self._update(number, emptied_us=self.clock())

    def _unchanged(self, epochs):
        return [n for n, shard in self.shards.items() if epochs.get(n) == shard.epoch]

    def _update(self, number, **changes):
        self.shards[number] = replace(self.shards[number], **changes)


def _payload(serial, max_bytes):
    """Some are large, to meet the limits on bytes. Only its length is read."""
    return range(max_bytes if serial % 8 == 0 else 10)


def _claim_of(row, shard, payload):
    shared = {name: getattr(row, name) for name in Claim.__struct_fields__ if hasattr(row, name)}
    return Claim(
        **shared,
        shard=shard,
        activity="work",
        queue="default",
        tags=None,
        options="",
        payload=payload,
    )
