"""Sends answers. It has a connection of its own, since whoever sends a command picks `reply_to`."""

from collections.abc import Sequence

from dueline._base.log import log
from dueline._broker import Connection, Message, Publisher, connect
from dueline.errors import Unavailable

_MOST_UNCONFIRMED = 1_000


class Replies:
    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = urls
        self._connection: Connection | None = None
        self._publisher: Publisher | None = None

    async def open(self) -> Publisher:
        if self._publisher and self._publisher.unconfirmed > _MOST_UNCONFIRMED:
            self._publisher.close()  # a queue that never confirms must not fill our memory
        if self._connection is None or not self._connection.is_open:
            self._connection = await connect(self._urls, "dueline recorder replies")
        if self._publisher is None or not self._publisher.is_open:
            self._publisher = await self._connection.publisher()
        return self._publisher

    async def send(self, messages: Sequence[Message]) -> bool:
        """Return whether RabbitMQ read them all. A confirm could wait on the asker's queue."""
        if not messages:
            return True
        publisher = await self.open()
        for message in messages:
            publisher.publish(message)
        try:
            await publisher.round_trip()
        except Unavailable as error:
            if len(messages) == 1:
                log.warning("cannot answer to %r: %s", messages[0].routing_key, error)
                return False
            # One of them closed the channel, so send each alone.
            return all([await self.send([message]) for message in messages])
        return True

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()
