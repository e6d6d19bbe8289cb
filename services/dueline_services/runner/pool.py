"""The worker processes of a runner. One that dies, or is spoilt by a hung run, is replaced."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Protocol

from dueline.errors import SetupError, WrongCall
from dueline_services.lifecycle import wait_for
from dueline_services.monitoring import metrics
from dueline_services.runner import activity_metrics
from dueline_services.runner.options import RunnerOptions
from dueline_services.runner.protocol import (
    ActivityInfo,
    FromWorker,
    JobOutcomes,
    OverdueStack,
    Ping,
    Pong,
    Ready,
    StartFailed,
    ToWorker,
)
from dueline_services.runner.worker_process import WorkerProcess

log = logging.getLogger("dueline")

_MAX_ISOLATED = 4
_MAX_RETIRING_PER_PROCESS = 4
_FROZEN_AFTER_S = 4
_RESTART_PAUSE_S = 1
_STOP_TIMEOUT_S = 30


class Listener(Protocol):
    def on_job_message(self, message: JobOutcomes | OverdueStack) -> None: ...

    def on_free_slot(self) -> None: ...

    def on_exit(self, worker: WorkerProcess, how: str) -> None: ...


class Pool:
    def __init__(self, options: RunnerOptions, environment: Mapping[str, str]) -> None:
        self._options = options
        self._environment = environment
        self._workers: list[WorkerProcess] = []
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
        for worker in self._workers:
            worker.stop(_STOP_TIMEOUT_S)

    def least_busy(self, *, isolated: bool) -> WorkerProcess | None:
        """A worker with a free slot. For a run that must be isolated, one is started if need be."""
        candidates = [worker for worker in self._workers if worker.isolated == isolated]
        best = max(candidates, key=lambda worker: worker.free_slots, default=None)
        if best and best.free_slots:
            return best
        if (
            isolated
            and len(candidates) < _MAX_ISOLATED
            and all(worker.jobs for worker in candidates)
        ):
            self._start(WorkerProcess(1, isolated=True))
        return None

    def retire(self, worker: WorkerProcess) -> None:
        if not worker.retiring:
            worker.retiring = True
            self._probe(worker)
            self._replenish()

    def send_to_any(self, message: ToWorker) -> None:
        if worker := next((each for each in self._workers if each.free_slots), None):
            worker.send(message)

    def stop_idle_isolated(self) -> None:
        for worker in self._workers:
            if worker.isolated and worker.ready and not worker.jobs:
                worker.stop(_STOP_TIMEOUT_S)

    def _probe(self, worker: WorkerProcess) -> None:
        """A hung run may freeze its neighbours too, and waiting for them would never end."""
        if worker.stopped or worker not in self._workers:
            return
        if worker.unanswered_pings >= _FROZEN_AFTER_S:
            log.warning("worker %d is frozen; killing it", worker.pid)
            worker.kill()
            return
        worker.unanswered_pings += 1
        worker.send(Ping())
        asyncio.get_running_loop().call_later(1, self._probe, worker)

    def _replenish(self) -> None:
        ordinary = [worker for worker in self._workers if not worker.isolated]
        wanted = self._options.processes - sum(not worker.retiring for worker in ordinary)
        allowed = self._options.processes * (1 + _MAX_RETIRING_PER_PROCESS) - len(ordinary)
        for _ in range(min(wanted, allowed)):
            self._start(WorkerProcess(self._options.threads, isolated=False))

    def _start(self, worker: WorkerProcess) -> None:
        if not self._closing.is_set():
            self._workers.append(worker)
            self._tasks.create_task(self._supervise(worker))

    async def _supervise(self, worker: WorkerProcess) -> None:
        broken: StartFailed | None = None
        greeted = False

        def on_message(message: FromWorker) -> None:
            nonlocal broken, greeted
            if isinstance(message, StartFailed):
                broken = message
            elif isinstance(message, Ready):
                greeted = True
                self._greet(worker, message)
            elif isinstance(message, Pong):
                worker.unanswered_pings = 0
            else:
                self._listener.on_job_message(message)

        try:
            how = await worker.run(self._options.app, self._environment, on_message)
        except OSError as error:
            how = f"could not be started: {error}"
        if not greeted and not worker.stopped:
            await self._failed_to_start(broken or StartFailed(f"A worker process {how}.", False))
        elif not worker.stopped:
            log.warning("worker %d %s, with %d job(s) in it", worker.pid, how, len(worker.jobs))
        metrics.WORKERS_LOST.add(count=not worker.stopped)
        self._workers.remove(worker)
        self._listener.on_exit(worker, how)
        self._replenish()

    def _greet(self, worker: WorkerProcess, hello: Ready) -> None:
        worker.ready, self.activities = True, hello.activities
        self.declaration = hello.declaration
        activity_metrics.expect(hello.activities)
        if all(each.ready for each in self._workers):
            self.started.set()
        self._listener.on_free_slot()

    async def _failed_to_start(self, broken: StartFailed) -> None:
        if not self.started.is_set():
            raise (WrongCall if broken.wrong_call else SetupError)(broken.reason)
        log.error("a new worker cannot start: %s", broken.reason)
        await wait_for(self._closing, _RESTART_PAUSE_S)
