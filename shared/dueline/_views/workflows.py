"""Workflows as people see them: their versions, and how many tasks are at each stage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from dueline._base.times import format_time
from dueline._model.graph import Graph
from dueline._model.schedule import LIVE_STATES
from dueline._model.task import UNREGISTERED

View = dict[str, Any]


class Version(NamedTuple):
    number: int
    is_current: bool
    registered_us: int
    graph: Graph


class Count(NamedTuple):
    workflow: str
    version: int
    stage: str | None
    state: str
    tasks: int


def summaries(versions: Sequence[Version], counts: Sequence[Count]) -> list[View]:
    """One for each workflow, among them those that only tasks have named so far."""
    names = {*(it.graph.name for it in versions), *(it.workflow for it in counts)}
    current = {it.graph.name: it.number for it in versions if it.is_current}
    return [
        {"name": name, "version": current.get(name)}
        | _by_state(it for it in counts if it.workflow == name)
        for name in sorted(names)
    ]


def detail(
    name: str, number: int | None, versions: Sequence[Version], counts: Sequence[Count]
) -> View | None:
    """One version and its tasks; by default the current graph, with the tasks of all versions."""
    own = [it for it in versions if it.graph.name == name]
    wanted = [it for it in own if it.number == number or (number is None and it.is_current)]
    shown = (wanted or (own if number is None else []))[-1:]
    counts = [it for it in counts if it.workflow == name and number in (None, it.version)]
    if not shown:
        return None
    graph = shown[0].graph
    stages = dict.fromkeys([*graph.stages, *(it.stage for it in counts if it.stage)])
    return {
        "name": name,
        "version": shown[0].number,
        "start": graph.start,
        "stages": [
            {"name": stage, "final": stage in graph.stages and not graph.leaving(stage)}
            | _by_state(it for it in counts if it.stage == stage)
            for stage in stages
        ],
        "edges": [
            {
                "source": stage,
                "activity": edge.activity,
                "when": edge.when,
                "targets": list(edge.targets),
                "on_failure": edge.on_failure,
                "queue": edge.queue,
            }
            for stage in graph.stages
            for edge in graph.leaving(stage).values()
        ],
        "versions": [
            {"version": it.number, "current": it.is_current}
            | {"registered_at": format_time(it.registered_us)}
            | _by_state(count for count in counts if count.version == it.number)
            for it in own
            if number in (None, it.number)
        ],
    }


def unregistered(counts: Iterable[Count]) -> Counter[str]:
    """Live tasks that wait for their workflow, by its name."""
    waiting: Counter[str] = Counter()
    for it in counts:
        if it.version == UNREGISTERED and it.state in LIVE_STATES:
            waiting[it.workflow] += it.tasks
    return waiting


def needs(versions: Sequence[Version], counts: Iterable[Count]) -> dict[tuple[str, str, str], int]:
    """How many live tasks may yet need each activity: by workflow, activity and queue."""
    graphs = {(it.graph.name, it.number): it.graph for it in versions}
    needed: dict[tuple[str, str, str], int] = defaultdict(int)
    for it in counts:
        if it.stage and it.state in LIVE_STATES:
            graph = graphs[it.workflow, it.version]
            ahead = (e for stage in graph.reach([it.stage]) for e in graph.leaving(stage).values())
            for activity, queue in {(edge.activity, edge.queue) for edge in ahead}:
                needed[it.workflow, activity, queue] += it.tasks
    return needed


def _by_state(counts: Iterable[Count]) -> dict[str, int]:
    totals = dict.fromkeys(("live", "succeeded", "failed", "cancelled"), 0)
    for it in counts:
        totals["live" if it.state in LIVE_STATES else it.state] += it.tasks
    return totals
