"""What every role does: connect, become ready, reconnect as often as needed, drain and stop."""

import asyncio
import contextlib
import gc
import random
import selectors
import signal
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from dueline._base.log import log
from dueline._broker.deep_headers import tolerate_deep_headers
from dueline.errors import DuelineError, SetupError
from dueline_services.monitoring import metrics
from dueline_services.monitoring.options import MonitorOptions

AnyCoroutine = Coroutine[Any, Any, object]
Session = Callable[["Lifecycle"], AnyCoroutine]
Role = Callable[[asyncio.Event], AnyCoroutine]
"""A role works until the event is set, and then drains."""

_LONGEST_PAUSE_S = 1.0
_QUICK_FAILURE_S = 10
_REPEAT_ERROR_S = 30


class Lifecycle:
    """Runs a role's sessions, one after another.

    A session opens its own connections, and raises if it loses one. A new session is the only
    way to recover, so the code for recovery is the code that every start uses.
    """

    def __init__(
        self,
        name: str,
        stopping: asyncio.Event,
        drain_s: float | None = 10,
        has_unsent: Callable[[], bool] = lambda: False,
    ) -> None:
        """While `has_unsent()` is true, the role reconnects even after it was told to stop."""
        self.name = name
        self._role = name.partition(" ")[0]
        self.stopping = stopping
        self.is_ready = False
        self.quick_failures = 0  # sessions in a row that failed soon after they were ready
        self._ready_at = 0.0
        self._drain_s = drain_s
        self._has_unsent = has_unsent
        self._was_ever_ready = False
        self._last_error = ("", 0.0)

    def ready(self, detail: str = "") -> None:
        """Mark the session as ready. A stop cancels a session before this, and drains it after."""
        self.is_ready = self._was_ever_ready = True
        self._ready_at, self._last_error = time.monotonic(), ("", 0.0)
        log.info("%s ready%s", self.name, detail)

    async def run(self, session: Session) -> None:
        metrics.RECONNECTS.expect(self._role)
        with metrics.READY.reading(
            lambda: {(self._role,): self.is_ready and not self.stopping.is_set()}
        ):
            await self._run_sessions(session)

    async def _run_sessions(self, session: Session) -> None:
        pause_s = 0.05
        while not self.stopping.is_set() or self._has_unsent():
            began = time.monotonic()
            try:
                await race(session(self), self._limit_drain())
            except Exception as error:
                if isinstance(error, SetupError) and not self._was_ever_ready:
                    raise
                self._log_failure(error)
                if self.is_ready:
                    metrics.RECONNECTS.add(self._role)
                    was_quick = time.monotonic() - self._ready_at < _QUICK_FAILURE_S
                    self.quick_failures = self.quick_failures + 1 if was_quick else 0
            self.is_ready = False
            pause_s = 0.05 if time.monotonic() - began > 5 else min(pause_s * 2, _LONGEST_PAUSE_S)
            interruption = asyncio.Event() if self._has_unsent() else self.stopping
            await wait_for(interruption, pause_s * random.uniform(0.5, 1))
        log.info("%s stopped", self.name)

    async def _limit_drain(self) -> None:
        """Return when a role that is stopping should wait no longer for its session."""
        await self.stopping.wait()
        while not self.is_ready and self._has_unsent():
            await asyncio.sleep(0.05)
        if self.is_ready:
            await wait_for(asyncio.Event(), self._drain_s)
            log.warning(
                "%s could not drain in %s s; the ledger will recover", self.name, self._drain_s
            )

    def _log_failure(self, error: Exception) -> None:
        text, now = str(error), time.monotonic()
        if text == self._last_error[0] and now < self._last_error[1] + _REPEAT_ERROR_S:
            return
        self._last_error = text, now
        if isinstance(error, DuelineError):
            log.warning("%s is waiting to try again: %s", self.name, text)
        else:
            log.error("%s met a bug and starts afresh", self.name, exc_info=error)


class BackgroundTasks:
    """Like a TaskGroup that ends with its session, but `start` still works after a task fails."""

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
    """Run the coroutines until the first returns or raises, and then cancel the others."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        error = None if task.cancelled() else task.exception()
        while isinstance(error, ExceptionGroup):  # a TaskGroup's first error is the cause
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
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    with asyncio.Runner(loop_factory=lambda: loop) as runner, contextlib.ExitStack() as stack:
        if monitoring and monitoring.port is not None:
            from dueline_services.monitoring import endpoint  # prometheus-client is slow to load

            stack.enter_context(endpoint.serving(monitoring.host, monitoring.port, loop))
        runner.run(_run(roles))


async def _run(roles: tuple[Role, ...]) -> None:
    stopping, stop_at_once = asyncio.Event(), asyncio.Event()

    def on_signal() -> None:
        if stopping.is_set():
            stop_at_once.set()
        else:
            log.info("draining; signal again to stop at once")
            stopping.set()

    async def run_all() -> None:
        async with asyncio.TaskGroup() as group:
            for role in roles:
                group.create_task(role(stopping))

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    await race(run_all(), stop_at_once.wait())
