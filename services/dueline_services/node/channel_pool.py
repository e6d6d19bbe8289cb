"""A channel for each destination, so that a destination's trouble stays on its own channel."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from dueline._broker import Publisher
from dueline.errors import Unavailable


@dataclass
class _SharedChannel:
    publisher: Publisher | None = None
    users: int = 0
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)


class ChannelPool:
    def __init__(self, open_publisher: Callable[[], Awaitable[Publisher]], size: int) -> None:
        self._open_publisher = open_publisher
        self._size = size
        self._channels: dict[str, _SharedChannel] = {}
        self._freed = asyncio.Event()

    async def enter(self, destination: str) -> Publisher:
        """The destination's channel, which is kept until `leave`."""
        while destination not in self._channels and len(self._channels) >= self._size:
            idle = next((name for name, each in self._channels.items() if not each.users), None)
            if idle is None:
                self._freed.clear()
                await self._freed.wait()
            elif publisher := self._channels.pop(idle).publisher:
                publisher.close()
        channel = self._channels.setdefault(destination, _SharedChannel())
        channel.users += 1
        try:
            async with channel.opening:
                if channel.publisher is None or not channel.publisher.is_open:
                    channel.publisher = await self._open_publisher()
                return channel.publisher
        except BaseException:
            self.leave(destination)
            raise

    def leave(self, destination: str) -> None:
        self._channels[destination].users -= 1
        self._freed.set()

    def give_up(self, destination: str, problem: Unavailable) -> None:
        if (channel := self._channels.get(destination)) and channel.publisher:
            channel.publisher.give_up(problem)
