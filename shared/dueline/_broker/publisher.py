"""A channel that publishes with pipelined confirms. Its caller bounds how many are waiting."""

import asyncio
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import pika
import pika.spec

from dueline._broker.channel import Channel, ChannelOwner
from dueline.errors import Unavailable

_PERSISTENT = 2


class Unroutable(Unavailable):
    """No queue took a mandatory message."""


class Nacked(Unavailable):
    """A queue refused the message: it is full, or cannot reach its replicas."""


@dataclass(slots=True)
class Message:
    exchange: str
    routing_key: str | bytes
    body: bytes
    properties: dict[str, Any] = field(default_factory=dict)
    mandatory: bool = True
    persistent: bool = True
    header_fields: bytes = b""  # further headers, already encoded

    @classmethod
    def broadcast(cls, exchange: str, body: bytes, routing_key: str = "") -> "Message":
        """A message for whoever is listening now, which may be nobody."""
        return cls(exchange, routing_key, body, mandatory=False, persistent=False)


class _Properties(pika.BasicProperties):
    """With encoded fields added to the headers, for the types that pika cannot write."""

    header_fields = b""

    def encode(self) -> list[bytes]:
        if not self.header_fields:
            return super().encode()
        self.headers = self.headers or {}
        encoded, start = b"".join(super().encode()), 2  # after the flags
        for earlier in (self.content_type, self.content_encoding):
            if earlier is not None:
                start += 1 + encoded[start]
        size = int.from_bytes(encoded[start : start + 4]) + len(self.header_fields)
        return [encoded[:start], size.to_bytes(4), self.header_fields, encoded[start + 4 :]]


Confirm = asyncio.Future[Unavailable | None]
"""Resolves to None once the broker has the message, or to the reason why it may not have it."""


@dataclass(slots=True)
class _Waiting:
    message: Message
    confirm: Confirm
    returned: bool = False


class Publisher(Channel):
    def __init__(self, connection: ChannelOwner) -> None:
        super().__init__(connection)
        self._waiting: dict[int, _Waiting] = {}
        self._published = 0
        self._pika.add_on_return_callback(self._on_return)

    @property
    def unconfirmed(self) -> int:
        return len(self._waiting)

    async def opened(self) -> None:
        await super().opened()
        await self._call(self._pika.confirm_delivery, self._on_confirm)

    def publish(self, message: Message) -> Confirm:
        confirm: Confirm = self._loop.create_future()
        if not self.is_open:
            confirm.set_result(self._why_closed())
            return confirm
        properties = _Properties(
            delivery_mode=_PERSISTENT if message.persistent else None, **message.properties
        )
        properties.header_fields = message.header_fields
        routing_key: Any = message.routing_key
        self._pika.basic_publish(
            message.exchange, routing_key, message.body, properties, message.mandatory
        )
        self._published += 1
        self._waiting[self._published] = _Waiting(message, confirm)
        return confirm

    async def send(self, *messages: Message) -> None:
        """Publish, and raise unless the broker confirms every one."""
        for confirm in [self.publish(message) for message in messages]:
            if problem := await confirm:
                raise problem

    def give_up(self, problem: Unavailable) -> None:
        """Close the channel, and resolve every pending confirm to `problem` without waiting."""
        for waiting in self._waiting.values():
            if not waiting.confirm.done():
                waiting.confirm.set_result(problem)
        self._waiting.clear()
        self.close()

    def _on_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        up_to_last = takewhile(lambda tag: tag <= last, self._waiting)
        for tag in list(up_to_last) if frame.method.multiple else [last]:
            waiting = self._waiting.pop(tag, None)
            if waiting is None or waiting.confirm.done():
                continue
            if isinstance(frame.method, pika.spec.Basic.Nack):
                waiting.confirm.set_result(Nacked("RabbitMQ refused the message."))
            elif waiting.returned:
                waiting.confirm.set_result(Unroutable("No queue took the message."))
            else:
                waiting.confirm.set_result(None)

    def _on_return(self, _: object, method: Any, properties: Any, body: bytes) -> None:
        # A return has no tag, so match by content. It comes before the confirm of its message.
        run_id = (properties.headers or {}).get("x-dueline-run-id")
        for waiting in self._waiting.values():
            message = waiting.message
            if (
                not waiting.returned
                and message.mandatory
                and message.body == body
                and _as_routed(message.routing_key) == _as_routed(method.routing_key)
                and _as_routed(message.exchange) == _as_routed(method.exchange)
                and message.properties.get("headers", {}).get("x-dueline-run-id") == run_id
            ):
                waiting.returned = True
                return

    def _on_close(self, channel: object, reason: Exception) -> None:
        super()._on_close(channel, reason)
        self.give_up(self._why_closed())


def _as_routed(name: str | bytes) -> bytes:
    """Without line breaks, which RabbitMQ drops from some names."""
    return (name.encode() if isinstance(name, str) else name).translate(None, b"\r\n")
