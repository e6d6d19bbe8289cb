"""The worker processes of a runner. One that dies, or is spoilt by a hung run, is replaced."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Protocol

from dueline.errors import SetupError, WrongCall
from dueline_services.lifecycle import wait_for
from dueline_services.monitoring import metrics
from dueline_services.runner import counting
from dueline_services.runner.child import Child
from dueline_services.runner.options import RunnerOptions
from dueline_services.runner.protocol import (
    ActivityInfo,
    Broken,
    FromWorker,
    Hello,
    Ping,
    Pong,
    Progress,
    Stuck,
    ToWorker,
)

log = logging.getLogger("dueline")

_MOST_ALONE = 4
_MOST_RETIRING_EACH = 4
_FROZEN_AFTER_S = 4
_RESTART_PAUSE_S = 1
_STOP_PATIENCE_S = 30


class Listener(Protocol):
    def on_news(self, message: Progress | Stuck) -> None: ...

    def on_room(self) -> None: ...

    def on_exit(self, child: Child, how: str) -> None: ...


class Pool:
    def __init__(self, options: RunnerOptions, environment: Mapping[str, str]) -> None:
        self._options = options
        self._environment = environment
        self._children: list[Child] = []
        self._tasks = asyncio.TaskGroup()
        self._listener: Listener
        self._closing = asyncio.Event()
        self.activities: dict[str, ActivityInfo] = {}
        self.declaration: bytes | None = None
        self.started = asyncio.Event()

    async def run(self, listener: Listener) -> None:
        """Return once `close` has been called and every worker has ended."""
        self._listener = listener
        async with self._tasks:
            self._replenish()
            await self._closing.wait()

    def close(self) -> None:
        self._closing.set()
        for child in self._children:
            child.stop(_STOP_PATIENCE_S)

    def roomiest(self, *, alone: bool) -> Child | None:
        """A worker with a free slot. For a run that must be alone, one is started if need be."""
        candidates = [child for child in self._children if child.alone == alone]
        best = max(candidates, key=lambda child: child.free_slots, default=None)
        if best and best.free_slots:
            return best
        if alone and len(candidates) < _MOST_ALONE and all(child.jobs for child in candidates):
            self._start(Child(1, alone=True))
        return None

    def retire(self, child: Child) -> None:
        if not child.retiring:
            child.retiring = True
            self._probe(child)
            self._replenish()

    def tell_any(self, message: ToWorker) -> None:
        if child := next((each for each in self._children if each.free_slots), None):
            child.tell(message)

    def dismiss_idle_spares(self) -> None:
        for child in self._children:
            if child.alone and child.ready and not child.jobs:
                child.stop(_STOP_PATIENCE_S)

    def _probe(self, child: Child) -> None:
        """A hung run may freeze its neighbours too, and waiting for them would never end."""
        if child.stopped or child not in self._children:
            return
        if child.unanswered_pings >= _FROZEN_AFTER_S:
            log.warning("worker %d is frozen; killing it", child.pid)
            child.kill()
            return
        child.unanswered_pings += 1
        child.tell(Ping())
        asyncio.get_running_loop().call_later(1, self._probe, child)

    def _replenish(self) -> None:
        ordinary = [child for child in self._children if not child.alone]
        wanted = self._options.processes - sum(not child.retiring for child in ordinary)
        allowed = self._options.processes * (1 + _MOST_RETIRING_EACH) - len(ordinary)
        for _ in range(min(wanted, allowed)):
            self._start(Child(self._options.threads, alone=False))

    def _start(self, child: Child) -> None:
        if not self._closing.is_set():
            self._children.append(child)
            self._tasks.create_task(self._look_after(child))

    async def _look_after(self, child: Child) -> None:
        broken: Broken | None = None
        greeted = False

        def hear(message: FromWorker) -> None:
            nonlocal broken, greeted
            if isinstance(message, Broken):
                broken = message
            elif isinstance(message, Hello):
                greeted = True
                self._greet(child, message)
            elif isinstance(message, Pong):
                child.unanswered_pings = 0
            else:
                self._listener.on_news(message)

        try:
            how = await child.run(self._options.app, self._environment, hear)
        except OSError as error:
            how = f"could not be started: {error}"
        if not greeted and not child.stopped:
            await self._failed_to_start(broken or Broken(f"A worker process {how}.", False))
        elif not child.stopped:
            log.warning("worker %d %s, with %d job(s) in it", child.pid, how, len(child.jobs))
        metrics.WORKERS_LOST.add(count=not child.stopped)
        self._children.remove(child)
        self._listener.on_exit(child, how)
        self._replenish()

    def _greet(self, child: Child, hello: Hello) -> None:
        child.ready, self.activities = True, hello.activities
        self.declaration = hello.declaration
        counting.begin(hello.activities)
        if all(each.ready for each in self._children):
            self.started.set()
        self._listener.on_room()

    async def _failed_to_start(self, broken: Broken) -> None:
        if not self.started.is_set():
            raise (WrongCall if broken.wrong_call else SetupError)(broken.reason)
        log.error("a new worker cannot start: %s", broken.reason)
        await wait_for(self._closing, _RESTART_PAUSE_S)
