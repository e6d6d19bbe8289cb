"""Keeps this node at its fair share of the shards, by heartbeats, take-overs and hand-overs.

Safety does not depend on the balancer: the ledger refuses a claim made under an old epoch.
"""

import asyncio
import os
import socket
from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

from dueline._base.durations import SECOND
from dueline._base.log import log
from dueline._ledger import Conflict
from dueline._model.shards import Layout, Shard, deal
from dueline._protocol.messages import Heartbeat, NodeState, RollCall
from dueline_services.lifecycle import wait_for
from dueline_services.monitoring import metrics
from dueline_services.node.bus import Bus
from dueline_services.node.dispatcher import Dispatcher
from dueline_services.node.ledger import NodeLedger
from dueline_services.node.options import NodeOptions
from dueline_services.node.peers import Peers

# A shard dispatches nothing while its last claims are marked, so this wait is short.
_SETTLE_PATIENCE_S = 0.5
_TRY_AGAIN_S = 1
_LEAVING_TRIES = 10


class ShardBalancer:
    def __init__(
        self, node: str, options: NodeOptions, ledger: NodeLedger, bus: Bus, dispatcher: Dispatcher
    ) -> None:
        self._node = node
        self._options = options
        self._ledger = ledger
        self._bus = bus
        self._dispatcher = dispatcher
        self._loop = asyncio.get_running_loop()
        self._peers = Peers(node, options.takeover_s)
        self._state: NodeState = "starting"
        self._layout = Layout()
        self._held: dict[int, Shard] = {}
        # Shards taken up to this revision, before a reconnect, are taken again to resend claims.
        self._stale_revision = 0
        self._heard_revision = self._read_for_revision = 0
        self._members: frozenset[str] = frozenset()
        self._next_try_at = 0.0
        self._heard_self_at = self._loop.time()
        self._news = asyncio.Event()

    def hear(self, message: Heartbeat | RollCall) -> None:
        self._heard_revision = max(self._heard_revision, message.revision)
        if isinstance(message, Heartbeat):
            self._peers.hear(message, self._loop.time())
            if message.node == self._node:
                self._heard_self_at = self._loop.time()
            else:  # so that a shard's next owner can report its last dispatch
                self._dispatcher.last_dispatch_us |= message.last_dispatch_us
        else:
            self._beat()
        self._news.set()

    async def keep_beating(self) -> NoReturn:
        self._bus.gossip(RollCall())
        with (
            metrics.SHARDS_HELD.reading(lambda: len(self._held)),
            metrics.SHARDS.reading(lambda: len(self._layout.shards)),
        ):
            while True:
                self._beat()
                await asyncio.sleep(self._options.heartbeat_s)

    async def serve(self, stopping: asyncio.Event, on_ready: Callable[[], None]) -> None:
        """Hold a fair share until `stopping`, then hand it over."""
        self._layout = await self._ledger.layout()
        self._stale_revision = self._layout.revision
        # Ready comes before serving: a node that is stopped before it is ready hands nothing over.
        on_ready()
        self._state = "serving"
        self._beat()
        reconciled_at = self._loop.time()
        while not stopping.is_set():
            await self._wait_for_news()
            if 0 < self._options.reconcile_s < self._loop.time() - reconciled_at:
                reconciled_at = self._loop.time()
                await self._adopt(await self._ledger.layout(), reload=True)
                await self._dispatcher.read_clock()
            await self._balance()
        self._state = "leaving"
        self._beat()
        for tries_left in reversed(range(_LEAVING_TRIES)):
            settled = await self._dispatcher.finish(list(self._held), _SETTLE_PATIENCE_S)
            # The last try releases every shard. The next owner sends the unmarked claims again.
            await self._release(
                settled if tries_left else list(self._held), "this node is stopping"
            )

    async def stand_by(self, seconds: float) -> None:
        """Leave the shards to others for that long, if there are others."""
        deadline = self._loop.time() + seconds
        await asyncio.sleep(min(2 * self._options.heartbeat_s, seconds))
        while self._loop.time() < deadline and self._peers.others_serve():
            await self._wait_for_news()

    async def _wait_for_news(self) -> None:
        await wait_for(self._news, min(self._options.heartbeat_s * 2, 0.5))
        self._news.clear()

    async def _balance(self) -> None:
        for beat in self._peers.newly_lost():
            log.warning("node %s is lost", beat.node)
        members = self._peers.members(self._loop.time())
        if self._node not in members:
            return
        unread = self._heard_revision > max(self._layout.revision, self._read_for_revision)
        # A node that died may have changed the ledger without announcing the change.
        if unread or members != self._members:
            self._members, self._read_for_revision = members, self._heard_revision
            await self._adopt(await self._ledger.layout())
        owners = deal(self._layout, members)
        # Include shards in this node's name from before a reconnect: no other node would free them.
        shards = self._layout.shards
        await self._take([n for n in owners if self._node in (owners[n], shards[n].owner)])
        surplus = [number for number in self._held if owners.get(number, self._node) != self._node]
        if surplus and self._loop.time() >= self._next_try_at:
            settled = await self._settle(surplus)
            await self._release(settled, f"over the fair share among {len(members)} nodes")
        await self._move_slots()
        await self._delete_retired()

    async def _take(self, numbers: list[int]) -> None:
        shards = [self._layout.shards[number] for number in numbers if number not in self._held]
        reasons = {shard.number: reason for shard in shards if (reason := self._why_free(shard))}
        if not reasons:
            return
        epochs = {number: self._layout.shards[number].epoch for number in reasons}
        await self._adopt(await self._ledger.set_owner(epochs, self._node))
        taken = defaultdict(list)
        for number in sorted(reasons.keys() & self._held.keys()):
            taken[reasons[number]].append(number)
        for reason, group in taken.items():
            log.info("node %s took shards %s: %s", self._node, group, reason)

    def _why_free(self, shard: Shard) -> str | None:
        if shard.owner is None:
            return "they had no owner"
        if shard.owner == self._node:
            return "it has reconnected"
        if self._peers.is_silent(shard.owner):
            return f"their owner {shard.owner} fell silent"
        return None

    async def _settle(self, numbers: list[int]) -> list[int]:
        """Stop work on these shards, and return those that can change hands."""
        settled = await self._dispatcher.finish(numbers, _SETTLE_PATIENCE_S)
        if len(settled) < len(numbers):
            self._next_try_at = self._loop.time() + _TRY_AGAIN_S
        if not settled:
            await self._adopt(self._layout, reload=True)
        return settled

    async def _release(self, numbers: list[int], reason: str) -> None:
        if not numbers:
            return
        epochs = {number: self._held.pop(number).epoch for number in numbers}
        await self._adopt(await self._ledger.set_owner(epochs, None), reload=True)
        log.info("node %s released shards %s: %s", self._node, sorted(numbers), reason)

    async def _move_slots(self) -> None:
        moving = [number for number, shard in self._held.items() if shard.moving]
        if not moving or self._loop.time() < self._next_try_at:
            return
        epochs = {number: self._held[number].epoch for number in await self._settle(moving)}
        if not epochs:
            return
        try:
            layout = await self._ledger.move_slots(epochs)
        except Conflict:  # a recorder is in a long transaction, and runs must not wait for it
            layout, self._next_try_at = self._layout, self._loop.time() + _TRY_AGAIN_S
        else:
            log.info("node %s passed on slots of shards %s", self._node, sorted(epochs))
        await self._adopt(layout, reload=True)

    async def _delete_retired(self) -> None:
        grace_us = int(self._options.shard_grace_s * SECOND)
        expired = [
            number
            for number, shard in self._held.items()
            if shard.emptied_us is not None
            and shard.emptied_us + grace_us < self._dispatcher.now_us
        ]
        if expired:
            await self._adopt(await self._ledger.delete_retired(grace_us))
            await self._dispatcher.read_clock()  # or a clock set back would repeat this for ever
            if deleted := sorted(expired - self._layout.shards.keys()):
                log.info("node %s deleted shards %s: they were retired", self._node, deleted)

    async def _adopt(self, layout: Layout, *, reload: bool = False) -> None:
        held = {
            number: shard
            for number, shard in layout.shards.items()
            if shard.owner == self._node and shard.epoch > self._stale_revision
        }
        if lost := sorted((self._held.keys() - held.keys()) & layout.shards.keys()):
            log.warning("node %s lost shards %s: another node took them over", self._node, lost)
        owners = {shard.owner for shard in layout.shards.values() if shard.owner}
        self._peers.expect(owners, self._loop.time())
        is_news = layout.revision > self._layout.revision
        changed = held != self._held or layout.reload_revision != self._layout.reload_revision
        self._layout, self._held = layout, held
        if is_news:
            self._beat()
        if (changed or reload) and self._state != "leaving":
            await self._bus.follow(held.keys())
            self._dispatcher.serve(
                {number: shard.epoch for number, shard in held.items()},
                [slot for shard in held.values() for slot in shard.slots],
            )

    def _beat(self) -> None:
        # A node that cannot hear its own heartbeats cannot hear of changes either.
        stalled_s = max(self._dispatcher.stalled_s, self._loop.time() - self._heard_self_at)
        stuck = stalled_s > self._options.takeover_s
        last = self._dispatcher.last_dispatch_us
        self._bus.gossip(
            Heartbeat(
                self._node,
                socket.gethostname(),
                os.getpid(),
                self._loop.time(),
                self._layout.revision,
                sorted(self._held),
                "stuck" if stuck else self._state,
                self._options.takeover_s,
                {number: last[number] for number in self._held if number in last},
            )
        )
