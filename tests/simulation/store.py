"""The port `Store`, in front of the model of the ledger."""

import asyncio

from dueline._ledger import Conflict

_LOCK_TIMEOUT_S = 0.3
_LOCK_POLL_S = 0.005


class Store:
    """As in production, claims have one connection and all the chores take turns on another."""

    def __init__(self, world, ledger, connect):
        self._world = world
        self._ledger = ledger
        self._loop = asyncio.get_running_loop()
        self._claiming = connect(), asyncio.Lock()
        self._chores = connect(), asyncio.Lock()
        self._busy_since = {}

    @property
    def busy_s(self):
        now = self._loop.time()
        return now - min(self._busy_since.values(), default=now)

    async def clock(self):
        return await self._run(self._chores, "clock")

    async def page(self, slots, after, limit):
        return await self._run(self._chores, "page", set(slots), after, limit)

    async def claim(self, serials, epochs, max_bytes):
        return await self._run(self._claiming, "claim", list(serials), dict(epochs), max_bytes)

    async def mark_sent(self, versions):
        return await self._run(self._chores, "mark_sent", dict(versions))

    async def layout(self):
        return await self._run(self._chores, "layout")

    async def set_owner(self, epochs, owner):
        return await self._run(self._chores, "set_owner", dict(epochs), owner)

    async def move_slots(self, epochs):
        return await self._run(self._chores, "move_slots", dict(epochs))

    async def delete_retired(self, grace_us):
        return await self._run(self._chores, "delete_retired", grace_us)

    async def _run(self, line, name, *args):
        connection, turn = line
        async with turn:
            self._busy_since[connection] = self._loop.time()
            try:
                return await connection.ask(lambda answer: self._execute(name, args, answer))
            finally:
                del self._busy_since[connection]

    def _execute(self, name, args, answer, waited_s=0):
        if name != "move_slots" or not self._ledger.recording:
            self._ledger.statements += 1
            answer(getattr(self._ledger, name)(*args))
        elif waited_s < _LOCK_TIMEOUT_S:
            waited_s += _LOCK_POLL_S
            self._world.after(_LOCK_POLL_S, self._execute, name, args, answer, waited_s)
        else:
            answer(Conflict("lock timeout"))
