"""A runner's jobs. A job is one work message: a pack of runs of one activity.

A job waits for a free slot and runs in a worker. Its message is acked once the broker has its
outcomes. A job that lasts long is acked early, and a lease in the ledger covers it instead.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from dueline._attempt import timed_out
from dueline._base.durations import SECOND
from dueline._base.log import log
from dueline._base.text import storable
from dueline._model.retry_policy import resolve
from dueline._protocol.messages import Kind, Outcome, Pace, Pack, Work
from dueline._rules.outcomes import ALONE_AFTER_INTERRUPTIONS
from dueline_services.reporter import Reporter
from dueline_services.runner import activity_metrics, protocol
from dueline_services.runner.options import RunnerOptions
from dueline_services.runner.pool import Pool
from dueline_services.runner.worker_process import WorkerProcess

# When to recall a pack's unstarted runs: at 30 ms if one attempt has taken 25 ms, else at 100 ms.
_RECALLS = (0.03, 0.025), (0.1, 0)
_SURPLUS_AFTER_S = 1
# Past its timeout, a plain function has this long to return before its worker is replaced.
_HUNG_AFTER_S = 2
_HUNG_STOP_TIMEOUT_S = 4


@dataclass(eq=False)
class _Job:
    number: int
    activity: str
    unfinished: dict[int, Work]
    ack: Callable[[], None] | None  # None once the job is leased
    since: float
    worker: WorkerProcess | None = None
    timers: list[asyncio.TimerHandle] = field(default_factory=list)
    hung_stack: str | None = None  # set once the job is hung; "" until the worker sends it

    def outcomes(self, kind: Kind, error: str | None = None) -> list[Outcome]:
        return [Outcome(work.ticket, kind, error=error) for work in self.unfinished.values()]


class Jobs:
    """The waiting and running jobs. They are kept across connections, because runs carry on."""

    def __init__(self, options: RunnerOptions, pool: Pool, reporter: Reporter) -> None:
        self._options = options
        self._pool = pool
        self._reporter = reporter
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        # The key is whether the job needs an isolated worker.
        self._waiting: dict[bool, deque[_Job]] = {False: deque(), True: deque()}
        self._running: dict[int, _Job] = {}
        self._draining = False
        self._saturated = False
        self._last_start = 0.0
        self.idle = asyncio.Event()
        self.idle.set()

    @property
    def prefetch(self) -> int:
        """The slots that leased jobs do not fill. The broker itself counts unacked messages."""
        if self._saturated:
            return 0
        leased = sum(
            job.ack is None
            and job.worker is not None
            and not (job.worker.retiring or job.worker.isolated)
            for job in self._running.values()
        )
        return self._options.slots - leased

    @property
    def busy(self) -> int:
        return len(self._running)

    def accept(self, pack: Pack, ack: Callable[[], None], *, redelivered: bool) -> None:
        unfinished = {work.ticket.serial: work for work in pack.runs}
        job = _Job(next(self._numbers), pack.activity, unfinished, ack, self._loop.time())
        if redelivered:  # only the ledger knows which of these runs have ended
            self._reporter.report(job.outcomes(Kind.REDELIVERED), then=ack)
        elif self._draining or not unfinished:
            self._give_back(job)
        else:
            isolated = any(work.interruptions >= ALONE_AFTER_INTERRUPTIONS for work in pack.runs)
            self._waiting[isolated].append(job)
            self.on_free_slot()

    def drain(self) -> None:
        """Start no more jobs, and give back those that wait."""
        self._draining = True
        for waiting in self._waiting.values():
            while waiting:
                self._give_back(waiting.popleft())

    def connection_lost(self) -> None:
        """The broker has requeued every unacked message. Lease the jobs that are running."""
        for waiting in self._waiting.values():
            waiting.clear()
        for job in self._running.values():
            if job.ack:
                self._lease(job)

    async def keep_leases(self) -> NoReturn:
        """Lease or give back old jobs, so that no message reaches the broker's consumer timeout."""
        while True:
            await asyncio.sleep(self._options.lease_s / 6)
            long_ago = self._loop.time() - self._options.lease_s * 5 / 6
            for job in self._running.values():
                # While reports are piling up, another renewal would only join the pile.
                if (job.since < long_ago) if job.ack else not self._reporter.is_stalled:
                    self._lease(job)
            for waiting in self._waiting.values():
                while waiting and waiting[0].since < long_ago:
                    self._give_back(waiting.popleft())
            if not self._waiting[True]:
                self._pool.stop_idle_isolated()

    async def give_back_surplus(self) -> NoReturn:
        """Give back jobs that cannot start soon. Each queue's prefetch may fill all the slots."""
        while True:
            await asyncio.sleep(_SURPLUS_AFTER_S / 2)
            waiting, long_ago = self._waiting[False], self._loop.time() - _SURPLUS_AFTER_S
            if waiting and max(waiting[0].since, self._last_start) < long_ago:
                self._saturated = True
                while waiting:
                    self._give_back(waiting.popleft())

    def on_free_slot(self) -> None:
        if self._saturated and self._pool.least_busy(isolated=False):
            self._saturated = False
        for isolated, waiting in self._waiting.items():
            while waiting and (worker := self._pool.least_busy(isolated=isolated)):
                self._start(waiting.popleft(), worker)

    def on_job_message(self, message: protocol.JobOutcomes | protocol.OverdueStack) -> None:
        if job := self._running.get(message.job):
            if isinstance(message, protocol.OverdueStack):
                job.hung_stack = message.stack
            else:
                self._settle(job, message.outcomes, message.pace)

    def on_exit(self, worker: WorkerProcess, how: str) -> None:
        """Settle the worker's jobs. A hung run may be retried only now that its process is gone."""
        for job in [self._running[number] for number in worker.jobs]:
            if job.hung_stack is not None and len(job.unfinished) == 1:
                if not job.hung_stack:
                    self._pool.send_to_any(
                        protocol.CallErrorHooks(job.activity, *job.unfinished.values())
                    )
                self._settle(job, [self._timeout_outcome(job)])
            else:
                kind = Kind.CRASHED if worker.isolated else Kind.INTERRUPTED
                self._settle(job, job.outcomes(kind, f"Its process {how}."))
        self.on_free_slot()

    def _start(self, job: _Job, worker: WorkerProcess) -> None:
        job.worker, self._last_start = worker, self._loop.time()
        worker.jobs.add(job.number)
        self._running[job.number] = job
        self.idle.clear()
        worker.send(protocol.Start(job.number, Pack(job.activity, list(job.unfinished.values()))))
        if len(job.unfinished) > 1:
            for after_s, if_slow_s in _RECALLS:
                recall = protocol.Recall(job.number, if_slow_s)
                job.timers.append(self._loop.call_later(after_s, worker.send, recall))
        self._watch_timeout(job, worker)

    def _settle(self, job: _Job, outcomes: list[Outcome], pace: Pace | None = None) -> None:
        worker = job.worker
        assert worker
        for outcome in outcomes:
            job.unfinished.pop(outcome.ticket.serial, None)
        known = job.activity in self._pool.activities
        activity_metrics.count(
            job.activity if known else None, outcomes, None if job.unfinished else pace
        )
        self._reporter.report(outcomes, pace=pace, then=None if job.unfinished else job.ack)
        while job.timers:
            job.timers.pop().cancel()
        if job.unfinished:
            self._watch_timeout(job, worker)
            return
        del self._running[job.number]
        worker.jobs.remove(job.number)
        self._stop_if_only_hung(worker)
        self.on_free_slot()
        if not self._running:
            self.idle.set()

    def _give_back(self, job: _Job) -> None:
        self._reporter.report(job.outcomes(Kind.RETURNED), then=job.ack)

    def _lease(self, job: _Job) -> None:
        outcomes = job.outcomes(Kind.LEASED)
        for outcome in outcomes:
            outcome.wait_us = int(self._options.lease_s * SECOND)
        self._reporter.report(outcomes, then=job.ack)
        job.ack = None

    def _timeout_us(self, job: _Job, work: Work) -> int | None:
        info = self._pool.activities.get(job.activity)
        return work.options.timeout_us or (info.timeout_us if info else None)

    def _watch_timeout(self, job: _Job, worker: WorkerProcess) -> None:
        timeouts = [self._timeout_us(job, work) or 0 for work in job.unfinished.values()]
        if all(timeouts):
            wait_s = max(timeouts) / SECOND + _HUNG_AFTER_S
            job.timers.append(self._loop.call_later(wait_s, self._on_hung, job, worker))

    def _on_hung(self, job: _Job, worker: WorkerProcess) -> None:
        log.warning("%s is past its timeout; replacing worker %d", job.activity, worker.pid)
        job.hung_stack = ""
        worker.send(protocol.Overdue(job.number))
        self._pool.retire(worker)
        for number in worker.jobs:  # so that the broker gives the new worker something to do
            if self._running[number].ack:
                self._lease(self._running[number])
        self._stop_if_only_hung(worker)

    def _stop_if_only_hung(self, worker: WorkerProcess) -> None:
        """Stop a retiring worker once all its jobs that are not hung have finished."""
        if worker.retiring and all(self._running[n].hung_stack is not None for n in worker.jobs):
            worker.stop(_HUNG_STOP_TIMEOUT_S)

    def _timeout_outcome(self, job: _Job) -> Outcome:
        [work] = job.unfinished.values()
        info = self._pool.activities.get(job.activity)
        error = timed_out(self._timeout_us(job, work) or 0)
        text = f"Stack (most recent call last):\n{job.hung_stack}" if job.hung_stack else ""
        return Outcome(
            work.ticket,
            Kind.FAILED,
            error=storable(f"{text}TimeoutError: {error} Its process was replaced."),
            policy=resolve(work.options.retry, info.retry if info else None),
        )
