"""Passes a request's body to the commands exchange, byte for byte."""

import hashlib

from dueline._base.settings import Settings
from dueline.client.request import Request
from dueline.client.sender import Sender
from dueline_services.console.turns import Turns

DEADLINE_S = 10


class Forwarder:
    def __init__(self, settings: Settings) -> None:
        self._sender = Sender(settings.amqp_urls, settings.names, DEADLINE_S)
        self._turns = Turns()

    async def send(
        self, body: bytes, *, wait: bool, key: str | None, expect: str = ""
    ) -> bytes | None:
        """The recorder's answer, if waited for. The same `key` and body are applied once."""
        request = Request(wait, texts=[body], changes=True, expect=expect)
        if key is not None:
            digest = hashlib.sha256(hashlib.sha256(key.encode()).digest() + body)
            request.message_id = digest.hexdigest()
        # A sender tells answers apart by message id, so requests with the same id take turns.
        async with self._turns.of(request.message_id):
            return await self._sender.send(request)

    async def aclose(self) -> None:
        await self._sender.close()
