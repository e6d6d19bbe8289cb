"""Delivers users' messages. One publish can close its channel, so each exchange has its own."""

import asyncio
import base64
from collections.abc import Sequence
from dataclasses import dataclass, field

from dueline._broker import (
    ChannelClosed,
    Connection,
    Message,
    Nacked,
    Publisher,
    Unroutable,
    connect,
)
from dueline._commands.typed_headers import encode_fields
from dueline._ledger.dispatch.claims import Claim
from dueline._model.options import Envelope
from dueline.errors import Unavailable

_MOST_CHANNELS = 200
_MOST_UNCONFIRMED = 20_000  # twice what a node ever has in hand
_MOST_ALONE = 8
_MOST_HARMFUL = 10_000
_CONFIRM_TIMEOUT_S = 30


@dataclass
class _Lane:
    publisher: Publisher | None = None
    users: int = 0
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)


class MessagePublisher:
    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = urls
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._lanes: dict[str, _Lane] = {}
        self._lane_freed = asyncio.Event()
        self._alone = asyncio.Semaphore(_MOST_ALONE)
        # Routes that closed their channel, which makes the neighbours go twice. Once is enough.
        self._harmful: set[tuple[str, str | bytes]] = set()

    async def open(self) -> Connection:
        async with self._connecting:
            if self._connection is None or not self._connection.is_open:
                self._connection = await connect(self._urls, "dueline node messages")
            return self._connection

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def deliver(self, message: Message) -> str | None:
        """None once the broker has it, else why not. Raises if the broker itself is gone."""
        route = message.exchange, message.routing_key
        if route in self._harmful:
            problem = await self._publish_alone(message)
        else:
            problem = await self._publish_in_lane(message)
            if problem and not _is_its_own(problem):
                # It may have lost its channel to a neighbour. Only a try on its own can tell.
                problem = await self._publish_alone(message)
        if not problem or _is_its_own(problem):
            self._harmful.discard(route)
        elif len(self._harmful) < _MOST_HARMFUL:
            self._harmful.add(route)
        return _explain(problem, message) if problem else None

    async def _publish_in_lane(self, message: Message) -> Unavailable | None:
        lane = await self._enter(message.exchange)
        try:
            async with lane.opening:
                if lane.publisher and lane.publisher.unconfirmed > _MOST_UNCONFIRMED:
                    lane.publisher.close()  # a stuck queue must not fill our memory
                if lane.publisher is None or not lane.publisher.is_open:
                    lane.publisher = await (await self.open()).publisher()
            return await self._publish(lane.publisher, message)
        finally:
            lane.users -= 1
            self._lane_freed.set()

    async def _publish_alone(self, message: Message) -> Unavailable | None:
        async with self._alone:
            publisher = await (await self.open()).publisher()
            problem = await self._publish(publisher, message)
            publisher.close()
            return problem

    async def _enter(self, exchange: str) -> _Lane:
        while exchange not in self._lanes and len(self._lanes) >= _MOST_CHANNELS:
            idle = next((name for name, lane in self._lanes.items() if not lane.users), None)
            if idle is None:
                self._lane_freed.clear()
                await self._lane_freed.wait()
            elif publisher := self._lanes.pop(idle).publisher:
                publisher.close()
        lane = self._lanes.setdefault(exchange, _Lane())
        lane.users += 1
        return lane

    async def _publish(self, publisher: Publisher, message: Message) -> Unavailable | None:
        confirm = publisher.publish(message)
        while not (await asyncio.wait([confirm], timeout=_CONFIRM_TIMEOUT_S))[0]:
            # In an alarm the broker will get to it. Otherwise one of its queues is stuck.
            if not (self._connection and self._connection.blocked):
                return Nacked(f"RabbitMQ did not confirm it in {_CONFIRM_TIMEOUT_S} s.")
        return confirm.result()


def message_for(claim: Claim, envelope: Envelope, command_headers: dict[str, str]) -> Message:
    ours: dict[str, object] = {"x-dueline-id": claim.id, "x-dueline-run-id": claim.run_id}
    if claim.tags:
        ours["x-dueline-tags"] = claim.tags
    typed = {name: value for name, value in envelope.typed_headers.items() if name not in ours}
    plain = {name: value for name, value in command_headers.items() if name not in typed}
    properties = {
        name: base64.b64decode(value["base64"]) if isinstance(value, dict) else value
        for name, value in envelope.properties.items()
    }
    return Message(
        envelope.exchange,
        envelope.routing_key,
        claim.payload,
        properties | {"headers": plain | envelope.headers | ours},
        header_fields=encode_fields(typed),
    )


def _is_its_own(problem: Unavailable) -> bool:
    """Whether this message would have met the same, whatever else was on its channel."""
    if isinstance(problem, ChannelClosed):
        return problem.not_found or (problem.forbidden and "access to topic" not in problem.text)
    return isinstance(problem, Nacked | Unroutable)


def _explain(problem: Unavailable, message: Message) -> str:
    where = f"the exchange {message.exchange!r} with the routing key {message.routing_key!r}"
    if isinstance(problem, Unroutable):
        return f"No queue took the message (NO_ROUTE) sent to {where}. Bind or declare one."
    if isinstance(problem, ChannelClosed) and problem.not_found:
        return f"The exchange {message.exchange!r} does not exist. Declare it. {problem}"
    return f"The message could not be published to {where}. {problem}"
