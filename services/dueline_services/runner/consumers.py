"""A runner's consumers, one for each work queue. Their prefetch follows its free slots."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from dueline._base.log import log
from dueline._base.names import Names
from dueline._broker import Channel, ChannelClosed, Connection, Delivery, topology
from dueline._protocol.messages import PACK, Pack
from dueline_services.lifecycle import wait_for
from dueline_services.reporter import Reporter
from dueline_services.runner.jobs import Jobs

_CHECK_EVERY_S = 0.25


@dataclass
class Consumers:
    _connection: Connection
    _channel: Channel
    _names: Names
    _queues: Sequence[str]
    _jobs: Jobs
    _reporter: Reporter
    _tags: dict[str, str] = field(default_factory=dict)  # each queue's consumer tag
    _prefetch: int = 0

    async def run(self, stopping: asyncio.Event) -> None:
        """Keep the consumers in step with the queues and free slots. Cancel them on a stop."""
        while not await wait_for(stopping, _CHECK_EVERY_S):
            await self.subscribe()
        self._jobs.drain()
        await self._cancel_all()

    async def subscribe(self) -> None:
        if self._jobs.prefetch != self._prefetch:  # a consumer's prefetch cannot be changed
            self._prefetch = self._jobs.prefetch
            await self._cancel_all()
        for queue in self._queues if self._prefetch else ():
            if queue not in self._tags and await self._ensure_queue(queue):
                self._tags[queue] = await self._channel.consume(
                    self._names.work(queue),
                    self._receive,
                    prefetch=min(self._prefetch, 2000),  # the most that a quorum queue grants
                    cancelled=functools.partial(self._on_cancelled, queue),
                )

    async def _ensure_queue(self, queue: str) -> bool:
        """Declare a missing queue, to speed up its first run. If refused, leave it to a node."""
        if await topology.queue_depth(self._connection, self._names.work(queue)):
            return True
        try:
            await topology.declare_work_queue(self._connection, self._names, queue)
        except ChannelClosed:
            return False
        return True

    async def _cancel_all(self) -> None:
        while self._tags:
            await self._channel.cancel(self._tags.popitem()[1])

    def _on_cancelled(self, queue: str) -> None:
        log.warning("RabbitMQ stopped delivering from the queue %r; subscribing again", queue)
        self._tags.pop(queue, None)

    def _receive(self, delivery: Delivery) -> None:
        ack = functools.partial(self._channel.ack, delivery.tag)
        packs = []
        for body, pack in PACK.read(delivery.body):
            if isinstance(pack, Pack):
                packs.append(pack)
            else:  # the good runs' outcomes follow this, and then the ack
                self._reporter.forward_unreadable(body, lambda: None)
        if packs:
            whole = Pack(packs[0].activity, [run for each in packs for run in each.runs])
            self._jobs.accept(whole, ack, redelivered=delivery.redelivered)
        else:
            self._reporter.report([], then=ack)
