"""Puts back the messages whose AMQP `expiration` passed: they were accepted, so they are kept."""

import asyncio
from typing import Any

import msgspec

from dueline._base import limits
from dueline._base.log import log
from dueline._base.names import Names
from dueline._base.text import too_large
from dueline._broker import Delivery, Message, Nacked, Publisher
from dueline._commands.delayed import DelayedMessage
from dueline_services.recorder.inbox import Inbox
from dueline_services.recorder.incoming import ORIGIN

_ORIGIN_BYTES = 96 * limits.KIB  # all headers must fit in one frame, of 128 KiB
_FULL_PAUSE_S = 0.1


async def relay_expired(inbox: Inbox, publisher: Publisher, names: Names) -> None:
    while await inbox.wait():
        deliveries = [inbox.waiting.popleft() for _ in range(len(inbox.waiting))]
        log.warning(
            "%d command(s) passed their AMQP `expiration`, and lose their place in the order",
            len(deliveries),
        )
        # One at a time, so that they keep their order in a full queue, and a crash repeats one.
        for delivery in deliveries:
            if not await _put_back(_again(delivery, names), publisher, inbox):
                return
            inbox.channel.ack(delivery.tag)


async def _put_back(message: Message, publisher: Publisher, inbox: Inbox) -> bool:
    """Wait for room in the commands queue. False if the recorder stops first."""
    while not inbox.stopped:
        try:
            await publisher.send(message)
        except Nacked:
            await asyncio.sleep(_FULL_PAUSE_S)
        else:
            return True
    return False


def _again(delivery: Delivery, names: Names) -> Message:
    properties: dict[str, Any] = {
        "message_id": delivery.message_id,
        "reply_to": delivery.reply_to,
        "correlation_id": delivery.correlation_id,
        "type": delivery.type,
    }
    # Its own exchange may be gone and its `expiration` would pass again, so neither is used.
    if published := _as_first_published(delivery, names):
        if (size := len(msgspec.json.encode(published))) > _ORIGIN_BYTES:
            error = too_large("`headers`", size, limits.HEADERS_BYTES, "Move the data to the body.")
            published.headers, published.unread_headers = {}, b""
            published.flaw = error.code, error.message
        properties["headers"] = {ORIGIN: msgspec.json.encode(published)}
    return Message(names.commands, "", delivery.body, properties)


def _as_first_published(delivery: Delivery, names: Names) -> DelayedMessage | None:
    """Undo the dead-lettering. None for a message that was sent straight to the commands."""
    match delivery.headers.get("x-death"):
        case [
            {"exchange": str(exchange), "routing-keys": [str() | bytes() as key, *copies]} as death,
            *_,
        ] if exchange not in ("", names.commands):
            properties = delivery.properties | {
                "expiration": str(death.get("original-expiration", "")) or None
            }
        case _:
            return None
    published = DelayedMessage.read(exchange, key, properties, delivery.header_fields)
    headers = published.headers
    if earlier := headers.pop("x-death", [])[1:]:
        headers["x-death"] = earlier
    for which in ("first", "last"):
        if headers.get(f"x-{which}-death-queue") == names.commands:
            for part in ("queue", "reason", "exchange"):
                headers.pop(f"x-{which}-death-{part}", None)
    if copies:
        headers["CC"] = [str(copy) for copy in copies]
    return published
