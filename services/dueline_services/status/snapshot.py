"""The cluster at one moment, as far as the servers would say. It does no I/O."""

from dataclasses import dataclass, field

import msgspec

from dueline._base.times import format_time
from dueline._model.shards import Layout
from dueline._views.schedules import View
from dueline._views.workflows import Count, Version
from dueline_services.status.members import Heard

MOST = 10_000
"""Counting stops above this."""
_ROLL_CALL_S = 0.4


@dataclass
class Queue:
    """What is None could not be found out."""

    name: str
    messages: int | None = None
    runners: int | None = None
    paused: bool | None = None
    rate: str | None = None
    parked: int | None = None
    parked_s: float = 0  # how long the oldest parked run has been due
    sent_s: float = 0  # and the oldest that is with the broker or a runner

    def view(self) -> View:
        # With no message waiting, those that were sent are running.
        delay_s = max(self.parked_s, self.sent_s if self.messages != 0 else 0)
        return {
            "name": self.name,
            "messages": self.messages,
            "runners": self.runners,
            "paused": self.paused,
            "rate": self.rate,
            "parked": self.parked,
            "delay_s": None if self.parked is None else delay_s,
        }


@dataclass
class Snapshot:
    down: dict[str, str] = field(default_factory=dict)  # why, by server
    heard: Heard = field(default_factory=Heard)
    alarm: bool = False
    recorders: int | None = None
    commands_waiting: int | None = None
    outcomes_waiting: int | None = None
    outbox: int | None = None
    queues: list[Queue] = field(default_factory=list)
    layout: Layout | None = None
    versions: list[Version] = field(default_factory=list)
    tasks: list[Count] = field(default_factory=list)
    deferred: list[tuple[str, str]] = field(default_factory=list)  # activities, with their queues

    @property
    def unserved(self) -> dict[int, str | None]:
        """The shards in use that no working node has held lately, with their owners."""
        return {
            number: shard.owner
            for number, shard in sorted(self.layout.shards.items() if self.layout else ())
            if shard.slots
            and number not in self.heard.shards
            and not self.heard.is_working(shard.owner)
        }

    @property
    def is_settled(self) -> bool:
        """Whether listening for longer would add nothing."""
        if self.heard.is_complete or self.alarm or "RabbitMQ" in self.down:
            return True
        if self.heard.listened_s <= _ROLL_CALL_S:
            return False
        has_nodes = not self.unserved if self.layout else bool(self.heard.nodes)
        has_recorders = bool(self.heard.recorders) or not self.recorders
        has_runners = all(map(self.knows_runners, self.queues))
        return (has_nodes or self.has_no_node) and has_recorders and has_runners

    @property
    def has_no_node(self) -> bool:
        shards = self.layout.shards.values() if self.layout else None
        all_have_left = shards is not None and not any(shard.owner for shard in shards)
        is_sure = self.heard.is_complete or (all_have_left and self.heard.listened_s > _ROLL_CALL_S)
        return is_sure and not self.heard.nodes

    def knows_runners(self, queue: Queue) -> bool:
        """Whether all its consumers have been heard."""
        heard = sum(queue.name in runner.queues for runner in self.heard.runners)
        return queue.runners is not None and heard >= queue.runners

    def lacks(self, activity: str, queue: str) -> bool:
        """Whether it is certain that no runner of the queue has the activity."""
        return any(it.name == queue and self.knows_runners(it) for it in self.queues) and not any(
            activity in it.activities and queue in it.queues for it in self.heard.runners
        )

    def view(self) -> View:
        return {
            "down": self.down,
            "nodes": self._nodes(),
            "shards": self._shards(),
            "runners": [msgspec.structs.asdict(runner) for runner in self.heard.runners],
            "recorders": self.recorders,
            "recorder_list": [{"id": it.recorder, "busy": it.busy} for it in self.heard.recorders],
            "queues": [queue.view() for queue in self.queues],
            "commands_waiting": self.commands_waiting,
            "outcomes_waiting": self.outcomes_waiting,
            "outbox": self.outbox,
        }

    def _nodes(self) -> list[View]:
        return [
            {
                "id": beat.node,
                "host": beat.host,
                "pid": beat.pid,
                "state": beat.state,
                "shards": sorted(
                    [n for n, shard in self.layout.shards.items() if shard.owner == beat.node]
                    if self.layout
                    else beat.shards
                ),
                "last_dispatch_at": format_time(max(beat.last_dispatch_us.values()))
                if beat.last_dispatch_us
                else None,
            }
            for beat in self.heard.nodes
        ]

    def _shards(self) -> list[View]:
        unserved = self.unserved if self.heard.is_complete else {}
        return [
            {
                "shard": number,
                "owner": shard.owner,
                "slots": len(shard.slots),
                "retired": shard.retired,
                "unserved": number in unserved,
            }
            for number, shard in sorted(self.layout.shards.items() if self.layout else ())
        ]
