"""Finds out all about one schedule."""

from dataclasses import dataclass, field

from dueline._ledger import Ledger
from dueline._ledger.dispatch import claims
from dueline._ledger.read import census, inquiry, reading
from dueline._ledger.record import rejections
from dueline._views import workflows as flows
from dueline._views.schedules import View
from dueline._views.waiting import WaitFacts
from dueline_services.status.snapshot import Snapshot
from dueline_services.status.why import why

BODY_IN_A_LIST = 500
_REJECTIONS = 10


@dataclass
class Dossier:
    schedule: View | None = None
    rows: list[WaitFacts] = field(default_factory=list)
    graph: View | None = None
    rejections: list[View] = field(default_factory=list)
    now_us: int = 0

    @property
    def queues(self) -> set[str]:
        return {row.queue for row in self.rows if row.queue}

    @property
    def is_due(self) -> bool:
        """Whether the cluster's state may be the reason why it waits."""
        return any(
            row.state != "paused" and row.due_us <= self.now_us and (row.wake_us or row.queue)
            for row in self.rows
        )

    def view(self, snapshot: Snapshot) -> View:
        return {
            "schedule": self.schedule,
            "why": self.schedule and why(self.schedule, self.rows, snapshot, self.now_us),
            "graph": self.graph,
            "rejections": self.rejections,
        }


async def read(ledger: Ledger, schedule_id: str) -> Dossier:
    schedule = await reading.describe(ledger, schedule_id)
    if schedule is None:
        return Dossier(
            rejections=await rejections.latest(
                ledger, _REJECTIONS, schedule_id=schedule_id, most_bytes=BODY_IN_A_LIST
            )
        )
    rows = await inquiry.wait_facts(ledger, schedule_id)
    dossier = Dossier(schedule, rows, now_us=await claims.clock(ledger))
    runs = {run["id"]: run for run in [*schedule["runs"], *schedule["earlier_runs"]]}
    failures = await inquiry.failures(ledger, schedule_id, list(runs))
    for run_id, run in runs.items():
        run.setdefault("failures", failures.get(run_id, []))
    if schedule["workflow"] and schedule["version"]:
        versions = await census.versions(ledger)
        dossier.graph = flows.detail(schedule["workflow"], schedule["version"], versions, [])
    return dossier
