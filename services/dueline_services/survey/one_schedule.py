"""Finds out all about one schedule."""

from dataclasses import dataclass, field

from dueline.ledger import Ledger, census, claims, inquiry, reading, rejections
from dueline.views import View
from dueline.waiting import Standing
from dueline.workflows import census as flows
from dueline_services.survey.picture import Picture
from dueline_services.survey.why import why

BODY_IN_A_LIST = 500
_REJECTIONS = 10


@dataclass
class Dossier:
    schedule: View | None = None
    rows: list[Standing] = field(default_factory=list)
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

    def view(self, picture: Picture) -> View:
        return {
            "schedule": self.schedule,
            "why": self.schedule and why(self.schedule, self.rows, picture, self.now_us),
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
    rows = await inquiry.standings(ledger, schedule_id)
    dossier = Dossier(schedule, rows, now_us=await claims.clock(ledger))
    runs = {run["id"]: run for run in [*schedule["runs"], *schedule["earlier_runs"]]}
    failures = await inquiry.failures(ledger, schedule_id, list(runs))
    for run_id, run in runs.items():
        run.setdefault("failures", failures.get(run_id, []))
    if schedule["workflow"] and schedule["version"]:
        versions = await census.versions(ledger)
        dossier.graph = flows.detail(schedule["workflow"], schedule["version"], versions, [])
    return dossier
