"""Publishes claimed runs: activities to their work queues, in packs, and messages to anywhere."""

import asyncio
import functools
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable

from dueline._base.names import Names
from dueline._broker import ChannelClosed, Connection, Message, Nacked, Publisher, Unroutable
from dueline._broker.publisher import Confirm
from dueline._broker.topology import declare_work_queue
from dueline._model.options import Envelope
from dueline._model.retry_policy import resolve
from dueline._protocol.claim import Claim
from dueline._protocol.messages import PACK, Kind, Outcome, Pack, Work
from dueline_services.lifecycle import BackgroundTasks
from dueline_services.node.message_publisher import MessagePublisher, message_for
from dueline_services.node.pacer import Pacer
from dueline_services.reporter import Reporter

Done = Callable[[list[Claim]], None]
Waiting = dict[tuple[str, str], deque[tuple[Claim, Work]]]
"""Runs that are due and not yet published, by queue and activity."""

_MOST_UNCONFIRMED_PACKS = 128


class RunPublisher:
    def __init__(
        self,
        connection: Connection,
        publisher: Publisher,
        messages: MessagePublisher,
        reporter: Reporter,
        pacer: Pacer,
        names: Names,
        tasks: BackgroundTasks,
    ) -> None:
        self._connection = connection
        self._publisher = publisher
        self._messages = messages
        self._reporter = reporter
        self._pacer = pacer
        self._names = names
        self._tasks = tasks
        self._unconfirmed = asyncio.Semaphore(_MOST_UNCONFIRMED_PACKS)
        self._declaring = asyncio.Lock()
        self._declarations: Counter[str] = Counter()
        self.used_queues: set[str] = set()

    async def send(self, claims: list[Claim], now_us: int, done: Done) -> None:
        """Publish, and call `done` with each claim once the broker has confirmed it."""
        waiting: Waiting = defaultdict(deque)
        for claim in claims:
            work = claim.work()
            if claim.leased:
                # Through the outcomes queue, behind any renewal that is waiting there.
                self._report([claim], [Outcome(work.ticket, Kind.LAPSED)], done)
            elif work.options.expires_us and work.expired(now_us):
                self._report([claim], [Outcome(work.ticket, Kind.MISSED)], done)
            elif envelope := work.options.message:
                self._tasks.start(self._deliver(claim, work, envelope, now_us, done))
            else:
                waiting[claim.queue or "", claim.activity or ""].append((claim, work))
        for (queue, activity), runs in list(waiting.items()):
            self._pacer.note_due(activity, len(runs), time.monotonic())
            if self._pacer.pack_pause_s(activity, time.monotonic()):
                # In a task of its own, so that the pauses hold up no other activity.
                del waiting[queue, activity]
                self._tasks.start(self._publish({(queue, activity): runs}, done))
        await self._publish(waiting, done)

    async def _publish(self, waiting: Waiting, done: Done) -> None:
        # By turns, so that one activity's burst does not hold up another's single run.
        while waiting:
            for (queue, activity), runs in list(waiting.items()):
                await self._unconfirmed.acquire()
                length = self._pacer.pack_length(activity, (claim for claim, _ in runs))
                claims, works = zip(*[runs.popleft() for _ in range(length)], strict=True)
                body = PACK.encode(Pack(activity, list(works)))
                message = Message("", self._names.work(queue), body)
                confirm = self._publisher.publish(message)
                self._tasks.start(self._confirm(confirm, message, queue, list(claims), done))
                if not runs:
                    del waiting[queue, activity]
                elif pause_s := self._pacer.pack_pause_s(activity, time.monotonic()):
                    await asyncio.sleep(pause_s)

    async def _confirm(
        self, confirm: Confirm, message: Message, queue: str, claims: list[Claim], done: Done
    ) -> None:
        declarations = self._declarations[queue]
        problem = await confirm
        self._unconfirmed.release()
        if isinstance(problem, Unroutable):
            try:
                async with self._declaring:
                    if self._declarations[queue] == declarations:  # else another message did it
                        await declare_work_queue(self._connection, self._names, queue)
                        self._declarations[queue] += 1
                problem = await self._publisher.publish(message)
            except ChannelClosed as error:
                problem = Nacked(str(error))
        if problem is None:
            self.used_queues.add(queue)
            done(claims)
        elif isinstance(problem, Nacked | Unroutable):
            why = f"The queue `{queue}` did not take the run. {problem}"
            self._report(
                claims, [Outcome(c.ticket(), Kind.DEFERRED, error=why) for c in claims], done
            )
        else:
            raise problem

    async def _deliver(
        self, claim: Claim, work: Work, envelope: Envelope, now_us: int, done: Done
    ) -> None:
        error = await self._messages.deliver(message_for(claim, envelope, work.options.headers))
        kind = Kind.FAILED if error else Kind.SUCCEEDED
        outcome = Outcome(work.ticket, kind, now_us, error, policy=resolve(work.options.retry))
        self._report([claim], [outcome], done)

    def _report(self, claims: list[Claim], outcomes: list[Outcome], done: Done) -> None:
        self._reporter.report(outcomes, then=functools.partial(done, claims))
