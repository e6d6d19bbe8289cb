"""Delivers users' messages. A bad publish closes its channel, so each exchange has its own."""

import asyncio
import base64
from collections.abc import Sequence

from dueline._broker import ChannelClosed, Connection, Message, Nacked, Publisher, Unroutable
from dueline._broker.connection import connect
from dueline._commands.typed_headers import encode_fields
from dueline._model.options import Envelope, added_headers
from dueline._protocol.claim import Claim
from dueline.errors import Unavailable
from dueline_services.node.channel_pool import ChannelPool

_MOST_CHANNELS = 200
_MOST_UNCONFIRMED = 20_000  # twice what the dispatcher leaves unconfirmed
_MOST_ALONE = 8
_MOST_BAD_ROUTES = 10_000
_CONFIRM_TIMEOUT_S = 30


class MessagePublisher:
    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = urls
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._channels = ChannelPool(self._new_publisher, _MOST_CHANNELS)
        self._alone = asyncio.Semaphore(_MOST_ALONE)
        # A route that closed a channel gets its own next time: a close repeats other messages.
        self._bad_routes: set[tuple[str, str | bytes]] = set()

    async def open(self) -> Connection:
        async with self._connecting:
            if self._connection is None or not self._connection.is_open:
                self._connection = await connect(self._urls, "dueline node messages")
            return self._connection

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def deliver(self, message: Message) -> str | None:
        """Return None once the broker has the message, or the error. Raises in an outage."""
        route = message.exchange, message.routing_key
        if route in self._bad_routes:
            problem = await self._publish_alone(message)
        else:
            problem = await self._publish_shared(message)
            if problem and not _is_own_fault(problem):
                # Another message may have closed the channel. Only a try on a new one can tell.
                problem = await self._publish_alone(message)
        if not problem or _is_own_fault(problem):
            self._bad_routes.discard(route)
        elif len(self._bad_routes) < _MOST_BAD_ROUTES:
            self._bad_routes.add(route)
        return _explain(problem, message) if problem else None

    async def _publish_shared(self, message: Message) -> Unavailable | None:
        publisher = await self._channels.enter(message.exchange)
        try:
            if publisher.unconfirmed > _MOST_UNCONFIRMED:
                publisher.close()  # a stuck queue must not fill our memory
            return await self._publish(publisher, message)
        finally:
            self._channels.leave(message.exchange)

    async def _publish_alone(self, message: Message) -> Unavailable | None:
        async with self._alone:
            publisher = await self._new_publisher()
            problem = await self._publish(publisher, message)
            publisher.close()
            return problem

    async def _new_publisher(self) -> Publisher:
        return await (await self.open()).publisher()

    async def _publish(self, publisher: Publisher, message: Message) -> Unavailable | None:
        confirm = publisher.publish(message)
        while not (await asyncio.wait([confirm], timeout=_CONFIRM_TIMEOUT_S))[0]:
            # A broker with a resource alarm will confirm later. Otherwise a queue is stuck.
            if not (self._connection and self._connection.blocked):
                return Nacked(f"RabbitMQ did not confirm it in {_CONFIRM_TIMEOUT_S} s.")
        return confirm.result()


def message_for(claim: Claim, envelope: Envelope, command_headers: dict[str, str]) -> Message:
    ours = added_headers(claim.id, claim.run_id, claim.tags)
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


def _is_own_fault(problem: Unavailable) -> bool:
    """Whether this message would have failed in the same way on a channel of its own."""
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
