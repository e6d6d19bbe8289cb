"""One message from the commands queue, read and checked."""

import asyncio
import hashlib
import logging
import time
from dataclasses import dataclass, field

from dueline.broker import Delivery, Message, topology
from dueline.commands import Command, Get, id_of, parse_command, split_message
from dueline.commands.message import check_not_own
from dueline.errors import Rejected
from dueline.ledger.receipts import Receipt
from dueline.ledger.rejections import Rejection
from dueline.names import Names
from dueline.text import storable

log = logging.getLogger("dueline")

_BETWEEN_PAUSES_S = 0.003
_WEIGHT_OF_GET = 500  # its answer may hold a whole payload


@dataclass(slots=True)
class Incoming:
    delivery: Delivery
    key: bytes
    items: list[Command | Rejection] = field(default_factory=list)
    is_array: bool = False
    may_reply: bool = True
    barrier: str | None = None
    earlier: Receipt | None = None  # it is known to have been applied

    @property
    def has_id(self) -> bool:
        return bool(self.delivery.message_id)

    @property
    def weight(self) -> int:
        """Its share of a batch, in plain commands."""
        gets = sum(isinstance(item, Get) for item in self.items)
        return len(self.items) + gets * _WEIGHT_OF_GET + len(self.delivery.body) // 1024

    def reply(self, answer: bytes) -> Message | None:
        if not (self.delivery.reply_to and self.may_reply):
            return None
        properties = {
            "content_type": "application/json",
            "correlation_id": self.delivery.correlation_id,
        }
        return Message("", self.delivery.reply_to, answer, properties, mandatory=False)

    def refusal(self, error: Rejected, text: bytes, position: int | None = None) -> Rejection:
        message_id = self.delivery.message_id
        if isinstance(message_id, bytes):
            message_id = message_id.decode(errors="backslashreplace")
        return Rejection(
            error.code,
            storable(error.message),
            text,
            id_of(text),
            storable(message_id) if message_id else None,
            position,
        )

    def refuse_whole(self, error: Rejected) -> None:
        self.items, self.is_array = [self.refusal(error, self.delivery.body)], False


def key_of(delivery: Delivery) -> bytes:
    message_id = delivery.message_id or b""
    if isinstance(message_id, str):
        message_id = message_id.encode()
    digest = hashlib.sha256(bytes([len(message_id)]) + message_id)
    digest.update(delivery.body)
    return digest.digest()[:16]


async def read(delivery: Delivery, names: Names) -> Incoming:
    incoming = Incoming(delivery, key_of(delivery))
    if delivery.type == topology.BARRIER and delivery.body.isalnum() and len(delivery.body) < 100:
        incoming.barrier = delivery.body.decode()
        return incoming
    try:
        if isinstance(delivery.reply_to, str):
            incoming.may_reply = False
            check_not_own(delivery.reply_to, "reply_to", names)
            incoming.may_reply = True
        texts, incoming.is_array = split_message(delivery.body)
    except Rejected as error:
        incoming.refuse_whole(error)
        return incoming
    now_us, paused_at = time.time_ns() // 1000, time.monotonic()
    for position, text in enumerate(texts):
        try:
            incoming.items.append(_parse(text, names, now_us))
        except Rejected as error:
            if incoming.is_array:
                incoming.items.append(incoming.refusal(error, text, position))
            else:
                incoming.refuse_whole(error)
        if time.monotonic() > paused_at + _BETWEEN_PAUSES_S:
            await asyncio.sleep(0)  # outcomes, and under `serve` a node, share this loop
            paused_at = time.monotonic()
    return incoming


def _parse(text: bytes, names: Names, now_us: int) -> Command:
    try:
        return parse_command(text, names, now_us)
    except Rejected:
        raise
    except Exception as error:  # a bug of ours must not stop the queue behind this command
        log.exception("a command could not be checked")
        raise Rejected("internal", f"The command could not be checked: {error!r}.") from None
