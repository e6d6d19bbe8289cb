"""The life of every role: connect, be ready, reconnect for as long as it takes, drain, stop."""

import asyncio
import contextlib
import gc
import logging
import random
import selectors
import signal
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from dueline._broker.deep_headers import tolerate_deep_headers
from dueline.errors import DuelineError, SetupError
from dueline_services.monitoring import metrics
from dueline_services.monitoring.options import MonitorOptions

log = logging.getLogger("dueline")

AnyCoroutine = Coroutine[Any, Any, object]
Role = Callable[[asyncio.Event], AnyCoroutine]
"""Runs until the event is set, then drains."""

_LONGEST_PAUSE_S = 1.0
_QUICK_FAILURE_S = 10
_REPEAT_COMPLAINT_S = 30


class Lifecycle:
    """Runs one session after another. A session owns its connections, and raises if it loses one.

    Starting afresh is the only recovery there is, so every restart exercises it.
    """

    def __init__(self, name: str, stopping: asyncio.Event, drain_s: float | None = 10) -> None:
        self.name = name
        self._role = name.partition(" ")[0]
        self.stopping = stopping
        self.is_ready = False
        self.quick_failures = 0  # sessions in a row that failed soon after they were ready
        self._ready_at = 0.0
        self._drain_s = drain_s
        self._was_ever_ready = False
        self._complaint = ("", 0.0)

    def ready(self, detail: str = "") -> None:
        """From here on a stop waits for the session to drain. Until now it would cancel it."""
        self.is_ready = self._was_ever_ready = True
        self._ready_at, self._complaint = time.monotonic(), ("", 0.0)
        log.info("%s ready%s", self.name, detail)

    async def run(
        self,
        session: Callable[["Lifecycle"], AnyCoroutine],
        *,
        has_unsent: Callable[[], bool] = lambda: False,
    ) -> None:
        """Run sessions until a stop, and after the stop for as long as `has_unsent()`."""
        metrics.RECONNECTS.expect(self._role)
        with metrics.READY.reading(
            lambda: {(self._role,): self.is_ready and not self.stopping.is_set()}
        ):
            await self._run_sessions(session, has_unsent)

    async def _run_sessions(
        self, session: Callable[["Lifecycle"], AnyCoroutine], has_unsent: Callable[[], bool]
    ) -> None:
        pause_s = 0.05
        while not self.stopping.is_set() or has_unsent():
            began = time.monotonic()
            try:
                await race(session(self), self._cut_short(has_unsent))
            except Exception as error:
                if isinstance(error, SetupError) and not self._was_ever_ready:
                    raise
                self._complain(error)
                if self.is_ready:
                    metrics.RECONNECTS.add(self._role)
                    was_quick = time.monotonic() - self._ready_at < _QUICK_FAILURE_S
                    self.quick_failures = self.quick_failures + 1 if was_quick else 0
            self.is_ready = False
            pause_s = 0.05 if time.monotonic() - began > 5 else min(pause_s * 2, _LONGEST_PAUSE_S)
            interruption = asyncio.Event() if has_unsent() else self.stopping
            await wait_for(interruption, pause_s * random.uniform(0.5, 1))
        log.info("%s stopped", self.name)

    async def _cut_short(self, has_unsent: Callable[[], bool]) -> None:
        await self.stopping.wait()
        while not self.is_ready and has_unsent():
            await asyncio.sleep(0.05)
        if self.is_ready:
            await wait_for(asyncio.Event(), self._drain_s)
            log.warning(
                "%s could not drain in %s s; the ledger will recover", self.name, self._drain_s
            )

    def _complain(self, error: Exception) -> None:
        text, now = str(error), time.monotonic()
        if text == self._complaint[0] and now < self._complaint[1] + _REPEAT_COMPLAINT_S:
            return
        self._complaint = text, now
        if isinstance(error, DuelineError):
            log.warning("%s is waiting to try again: %s", self.name, text)
        else:
            log.error("%s met a bug and starts afresh", self.name, exc_info=error)


class BackgroundTasks:
    """Tasks that end with their session. Unlike a task group, it takes more while one fails."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[object]] = set()
        self._errors: asyncio.Queue[BaseException] = asyncio.Queue()

    def start(self, work: AnyCoroutine) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    async def watch(self) -> NoReturn:
        raise await self._errors.get()

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _on_done(self, task: "asyncio.Task[object]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._errors.put_nowait(error)


async def race(*work: AnyCoroutine) -> None:
    """Run all until the first returns or raises; then cancel the others."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        error = None if task.cancelled() else task.exception()
        while isinstance(error, ExceptionGroup):  # from a task group, whose first is the cause
            error = error.exceptions[0]
        if error:
            raise error


async def wait_for(event: asyncio.Event, timeout_s: float | None) -> bool:
    """Whether the event was set in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


def run(*roles: Role, monitoring: MonitorOptions | None = None) -> None:
    """Run roles until SIGTERM or SIGINT, and let them drain. A second signal stops them at once."""
    tolerate_deep_headers()
    # Full collections would pause the loop for tens of milliseconds, mostly over imported modules.
    gc.freeze()
    gc.set_threshold(20_000)
    # select sleeps to the microsecond; epoll rounds up to the millisecond.
    with (
        asyncio.Runner(
            loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())
        ) as runner,
        _endpoint(monitoring, runner.get_loop()),
    ):
        runner.run(_run(roles))


def _endpoint(
    options: MonitorOptions | None, loop: asyncio.AbstractEventLoop
) -> contextlib.AbstractContextManager[None]:
    if options is None or options.port is None:
        return contextlib.nullcontext()
    from dueline_services.monitoring import endpoint  # only now: prometheus-client is slow to load

    return endpoint.serving(options.host, options.port, loop)


async def _run(roles: tuple[Role, ...]) -> None:
    stopping, impatient = asyncio.Event(), asyncio.Event()

    def on_signal() -> None:
        if stopping.is_set():
            impatient.set()
        else:
            log.info("draining; signal again to stop at once")
            stopping.set()

    async def run_all() -> None:
        async with asyncio.TaskGroup() as group:
            for role in roles:
                group.create_task(role(stopping))

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    await race(run_all(), impatient.wait())
