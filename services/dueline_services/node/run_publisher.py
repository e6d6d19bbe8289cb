"""Publishes claimed runs: activities to their work queues, in packs, and messages to anywhere."""

import asyncio
import functools
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable

from dueline._base import limits
from dueline._base.names import Names
from dueline._broker import (
    ChannelClosed,
    Connection,
    Message,
    Nacked,
    Publisher,
    Unroutable,
    topology,
)
from dueline._broker.publisher import Confirm
from dueline._ledger.dispatch.claims import Claim
from dueline._model.options import Envelope, decode_options
from dueline._model.retry import resolve
from dueline._protocol.messages import PACK, Kind, Outcome, Pack, Ticket, Work
from dueline_services.lifecycle import BackgroundTasks, wait_for
from dueline_services.node.message_publisher import MessagePublisher, message_for
from dueline_services.reporter import Reporter

Done = Callable[[list[Claim]], None]
Group = deque[tuple[Claim, Work]]
Groups = dict[tuple[str, str], Group]
"""By queue and activity."""

_WINDOW = 128
_PROBE_RUNS = 16
_PROBE_PATIENCE_S = 0.15
_SURE_SIZE = 64
_DOUBT_S = 0.04
_BURST_RUNS = 500
_BETWEEN_BURSTS_S = 1
_PACK_BYTES = 256 * limits.KIB
_KNOWN_ACTIVITIES = 10_000


class RunPublisher:
    def __init__(
        self,
        connection: Connection,
        publisher: Publisher,
        messages: MessagePublisher,
        reporter: Reporter,
        names: Names,
        tasks: BackgroundTasks,
    ) -> None:
        self._connection = connection
        self._publisher = publisher
        self._messages = messages
        self._reporter = reporter
        self._names = names
        self._tasks = tasks
        self._window = asyncio.Semaphore(_WINDOW)
        self._declaring = asyncio.Lock()
        self._declarations: Counter[str] = Counter()
        self._pack_sizes: dict[str, int] = {}
        self.used_queues: set[str] = set()
        self._in_doubt = "", 0.0  # the activity whose pace is doubted, and until when
        self._burst_seen_at = -math.inf
        self._probes: dict[str, asyncio.Event] = {}

    def learn(self, pack_sizes: dict[str, int]) -> None:
        if len(self._pack_sizes) > _KNOWN_ACTIVITIES:
            self._pack_sizes.clear()
        self._pack_sizes |= pack_sizes
        for activity in pack_sizes.keys() & self._probes.keys():
            self._probes.pop(activity).set()
            self._in_doubt = activity, time.monotonic() + _DOUBT_S

    async def send(self, claims: list[Claim], now_us: int, done: Done) -> None:
        groups: Groups = defaultdict(deque)
        for claim in claims:
            work = _work(claim)
            if claim.leased:
                # Through the outcomes queue, behind any renewal that is waiting there.
                self._report([claim], [Outcome(work.ticket, Kind.LAPSED)], done)
            elif work.options.expires_us and work.expired(now_us):
                self._report([claim], [Outcome(work.ticket, Kind.MISSED)], done)
            elif envelope := work.options.message:
                self._tasks.start(self._deliver(claim, work, envelope, now_us, done))
            else:
                groups[claim.queue or "", claim.activity or ""].append((claim, work))
        for key, group in list(groups.items()):
            if key[1] not in self._pack_sizes:
                self._probe(key, groups, done)
                continue
            if len(group) >= _BURST_RUNS and self._is_middling(key[1]):
                self._note_burst(key[1])
            if len(group) > 1 and self._is_in_doubt(key[1]):  # its pauses must hold up no other
                self._tasks.start(self._publish({key: groups.pop(key)}, done))
        await self._publish(groups, done)

    def _note_burst(self, activity: str) -> None:
        """Runs that came singly were slower than these will be, so doubt their pace at first."""
        if time.monotonic() > self._burst_seen_at + _BETWEEN_BURSTS_S:
            self._in_doubt = activity, time.monotonic() + _DOUBT_S
        self._burst_seen_at = time.monotonic()

    def _probe(self, key: tuple[str, str], groups: Groups, done: Done) -> None:
        """Of a burst whose pace is not known, send a few, and hold the rest until it is."""
        activity, group = key[1], groups[key]
        if activity in self._probes:
            del groups[key]
        elif len(group) > 4 * _PROBE_RUNS:
            self._probes[activity] = asyncio.Event()
            groups[key] = deque(group.popleft() for _ in range(_PROBE_RUNS))
        else:
            return
        self._tasks.start(self._publish_after(self._probes[activity], key, group, done))

    async def _publish_after(
        self, probe: asyncio.Event, key: tuple[str, str], group: Group, done: Done
    ) -> None:
        if not await wait_for(probe, _PROBE_PATIENCE_S):
            self.learn({key[1]: 1})
        await self._publish({key: group}, done)

    async def _publish(self, groups: Groups, done: Done) -> None:
        # By turns, so that one activity's burst does not hold up another's single run.
        while groups:
            for (queue, activity), group in list(groups.items()):
                await self._window.acquire()
                packed, pack = self._next_pack(activity, group)
                message = Message("", self._names.work(queue), PACK.encode(pack))
                confirm = self._publisher.publish(message)
                self._tasks.start(self._confirm(confirm, message, queue, packed, done))
                if not group:
                    del groups[queue, activity]
                elif self._is_in_doubt(activity):
                    await asyncio.sleep(_DOUBT_S / 10)

    def _is_in_doubt(self, activity: str) -> bool:
        """An activity's first runs are slow. Go gently until the next tell its true pace."""
        probed, until = self._in_doubt
        return activity == probed and self._is_middling(activity) and time.monotonic() < until

    def _is_middling(self, activity: str) -> bool:
        return 1 < self._pack_sizes.get(activity, 1) < _SURE_SIZE

    def _next_pack(self, activity: str, group: Group) -> tuple[list[Claim], Pack]:
        """Sized as late as can be: the first runs of a burst tell how quick the rest will be."""
        claims: list[Claim] = []
        runs, size = [], 0
        for _ in range(min(self._pack_sizes.get(activity, 1), len(group))):
            claim, work = group[0]
            # A run that came back unfinished may be slow, or deadly. It goes alone.
            alone = claim.dispatch > work.attempt
            if alone and claims:
                break
            group.popleft()
            claims.append(claim)
            runs.append(work)
            size += len(claim.payload) + len(claim.options)
            if alone or size >= _PACK_BYTES:
                break
        return claims, Pack(activity, runs)

    async def _confirm(
        self, confirm: Confirm, message: Message, queue: str, claims: list[Claim], done: Done
    ) -> None:
        declarations = self._declarations[queue]
        problem = await confirm
        self._window.release()
        if isinstance(problem, Unroutable):
            try:
                async with self._declaring:
                    if self._declarations[queue] == declarations:  # else another message did it
                        await topology.declare_work_queue(self._connection, self._names, queue)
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
                claims, [Outcome(_ticket(c), Kind.DEFERRED, error=why) for c in claims], done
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


def _ticket(claim: Claim) -> Ticket:
    awaited = claim.has_turn or claim.kind == "edge"
    return Ticket(claim.serial, claim.run_id, claim.dispatch, awaited)


def _work(claim: Claim) -> Work:
    return Work(
        _ticket(claim),
        claim.id,
        claim.due_us,
        claim.attempts + 1,
        claim.attempts_forgiven,
        claim.interruptions,
        claim.tags or [],
        decode_options(claim.options),
        claim.payload,
    )
