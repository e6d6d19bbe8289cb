"""Parses the commands of messages, some of them ahead of their turn.

Parsing depends on nothing in the ledger, so it can be done while the previous batch commits.
"""

import asyncio
import time

from dueline._base.log import log
from dueline._base.names import Names
from dueline._broker import Delivery
from dueline._commands import Command, parse_command, split_message
from dueline.errors import Rejected
from dueline_services.recorder.inbox import Inbox

_BETWEEN_PAUSES_S = 0.001


class Parsed:
    """One message. Parsing it can be cancelled, and taken up again where it stopped."""

    def __init__(self, body: bytes, names: Names) -> None:
        self._names = names
        self.texts: list[bytes] = []
        self.is_array = False
        self.error: Rejected | None = None  # of the message as a whole
        self.results: list[Command | Rejected] = []
        try:
            self.texts, self.is_array = split_message(body)
        except Rejected as error:
            self.error = as_rejection(error)

    async def finish(self) -> None:
        now_us, pause_at = time.time_ns() // 1000, time.monotonic() + _BETWEEN_PAUSES_S
        for text in self.texts[len(self.results) :]:
            self.results.append(parse(text, self._names, now_us))
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)  # outcomes, and under `serve` a node, share this loop
                pause_at = time.monotonic() + _BETWEEN_PAUSES_S


class Parser:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._ahead: dict[int, Parsed] = {}

    async def take(self, delivery: Delivery) -> Parsed:
        parsed = self._ahead.pop(delivery.tag, None) or Parsed(delivery.body, self._names)
        await parsed.finish()
        return parsed

    async def work_ahead(self, inbox: Inbox, most_weight: int) -> None:
        """Parse about one batch of what waits or arrives. The messages stay in the inbox."""
        earlier, self._ahead = self._ahead, {}
        weight = 0
        while weight < most_weight and await inbox.wait(count=len(self._ahead) + 1):
            delivery = inbox.waiting[len(self._ahead)]
            if delivery.exchange not in ("", self._names.commands):
                return  # only the ledger knows whether it holds commands
            parsed = earlier.get(delivery.tag) or Parsed(delivery.body, self._names)
            self._ahead[delivery.tag] = parsed
            await parsed.finish()
            weight += len(parsed.texts) + len(delivery.body) // 1024


def parse(text: bytes, names: Names, now_us: int) -> Command | Rejected:
    try:
        return parse_command(text, names, now_us)
    except Exception as error:
        return as_rejection(error)


def as_rejection(error: Exception) -> Rejected:
    """A bug of ours must not stop the queue behind the command that met it."""
    if isinstance(error, Rejected):
        return Rejected(error.code, error.message)  # without its frames, which hold the body
    log.error("a command could not be checked", exc_info=error)
    return Rejected("internal", f"The command could not be checked: {error!r}.")
