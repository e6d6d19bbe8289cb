"""Puts back what RabbitMQ took out of a queue, for its AMQP `expiration` or for a policy."""

import asyncio
import contextlib
from collections import Counter
from typing import Any, NoReturn

import msgspec

from dueline._base import limits
from dueline._base.log import log
from dueline._base.names import Names
from dueline._base.text import too_large
from dueline._broker import ChannelClosed, Connection, Delivery, Message, Nacked, Publisher
from dueline._commands.delayed import DelayedMessage
from dueline._protocol.messages import PACK, REPORT, Kind, Outcome, Pack, Report
from dueline_services.lifecycle import race
from dueline_services.recorder.inbox import Inbox
from dueline_services.recorder.incoming import ORIGIN

_ORIGIN_BYTES = 96 * limits.KIB  # all headers must fit in one frame, of 128 KiB
_FULL_PAUSE_S = 0.1
_LOCKED_PAUSE_S = 60


async def relay_expired(inbox: Inbox, publisher: Publisher, names: Names) -> None:
    while await inbox.wait():
        deliveries = [inbox.waiting.popleft() for _ in range(len(inbox.waiting))]
        for queue, count in Counter(
            str(_death(it, names).get("queue")) for it in deliveries
        ).items():
            log.warning(
                "RabbitMQ took %d message(s) out of %r, for their `expiration` or for a policy. "
                "They are sent again, and lose their place in the order",
                count,
                queue,
            )
        # One at a time, so that they keep their order in a full queue, and a crash repeats one.
        for delivery in deliveries:
            for message in _replacements(delivery, names):
                if not await _put_back(message, publisher, inbox):
                    return
            inbox.channel.ack(delivery.tag)


async def relay_expired_again(
    connection: Connection, publisher: Publisher, names: Names
) -> NoReturn:
    """The same for what a policy took out of the expired queue, while no recorder was reading.

    RabbitMQ keeps those messages, out of the policy's reach, until their next queue exists. So
    that queue is exclusive: it exists only while one recorder is there to empty it.
    """
    while True:
        try:
            with contextlib.closing(await connection.channel()) as channel:
                await channel.declare_exclusive_queue(names.expired_again)
        except ChannelClosed:  # another recorder has it
            await asyncio.sleep(_LOCKED_PAUSE_S)
        else:
            inbox = await Inbox.open(connection, names.expired_again, prefetch=128)
            await race(relay_expired(inbox, publisher, names), inbox.channel.watch())


async def _put_back(message: Message, publisher: Publisher, inbox: Inbox) -> bool:
    """Wait for room in the queue. False if the recorder stops first."""
    while not inbox.stopped:
        try:
            await publisher.send(message)
        except Nacked:
            await asyncio.sleep(_FULL_PAUSE_S)
        else:
            return True
    return False


def _death(delivery: Delivery, names: Names) -> dict[str, Any]:
    """RabbitMQ's note of where and why the message left its own queue."""
    deaths = delivery.headers.get("x-death")
    for death in deaths if isinstance(deaths, list) else ():
        if isinstance(death, dict) and death.get("queue") != names.expired:
            return death
    return {}


def _replacements(delivery: Delivery, names: Names) -> list[Message]:
    death = _death(delivery, names)
    queue = str(death.get("queue"))
    if queue == names.outcomes:
        bodies = [delivery.body]
    elif queue.startswith(names.work("")):
        # Through the ledger, where the runs wait longer each time and are in reach of a cancel.
        kind = Kind.REDELIVERED if death.get("reason") == "delivery_limit" else Kind.DEFERRED
        why = f"A RabbitMQ policy took the run out of `{queue}` ({death.get('reason')})."
        bodies = [
            REPORT.encode(Report([Outcome(run.ticket, kind, error=why) for run in pack.runs]))
            if isinstance(pack, Pack)
            else body
            for body, pack in PACK.read(delivery.body)
        ]
    else:
        return [_command_again(delivery, names)]
    return [Message(names.outcomes, "", body) for body in bodies]


def _command_again(delivery: Delivery, names: Names) -> Message:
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
    elif ORIGIN in delivery.headers:  # it has been put back before
        properties["headers"] = {ORIGIN: delivery.headers[ORIGIN]}
    return Message(names.commands, "", delivery.body, properties)


def _as_first_published(delivery: Delivery, names: Names) -> DelayedMessage | None:
    """Undo the dead-lettering. None for a message that was sent straight to the commands."""
    match death := _death(delivery, names):
        case {"exchange": str(exchange), "routing-keys": [str() | bytes() as key, *copies]} if (
            exchange not in ("", names.commands)
        ):
            properties = delivery.properties | {
                "expiration": str(death.get("original-expiration", "")) or None
            }
        case _:
            return None
    published = DelayedMessage.read(exchange, key, properties, delivery.header_fields)
    headers = published.headers
    ours = delivery.headers["x-death"].index(death) + 1  # the latest come first
    if earlier := headers.pop("x-death", [])[ours:]:
        headers["x-death"] = earlier
    for which in ("first", "last"):
        if headers.get(f"x-{which}-death-queue") in (names.commands, names.expired):
            for part in ("queue", "reason", "exchange"):
                headers.pop(f"x-{which}-death-{part}", None)
    if copies:
        headers["CC"] = [str(copy) for copy in copies]
    return published
