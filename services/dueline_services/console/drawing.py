"""A workflow as boxes and arrows, ready for the template that writes the SVG. No I/O."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dueline._views.tasks import Move
from dueline._views.workflows import Edge, Stage, Workflow
from dueline_services.console.formatting import capped
from dueline_services.console.layout import GraphLayout, Link, Route, Slot, lay_out

MOST_ARROWS = 150
_LONGEST_NAME = 26
_CHARACTER = 7.4  # of the stylesheet's monospaced labels
_LOOP = 40


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    activity: str
    when: str
    is_failure: bool
    is_taken: bool


@dataclass(frozen=True)
class Drawing:
    layout: GraphLayout
    stages: list[tuple[Stage, Slot]]
    arrows: list[tuple[Arrow, Route]]
    loops: dict[str, list[Arrow]]
    visited: set[str]


def draw(workflow: Workflow, history: Sequence[Move] = ()) -> Drawing | None:
    """`history` is a task's, to mark its path. None if there is too much to be readable."""
    arrows = list(_arrows(workflow.edges, history))
    if len(arrows) > MOST_ARROWS:
        return None
    loops: dict[str, list[Arrow]] = defaultdict(list)
    for arrow in arrows:
        if arrow.source == arrow.target:
            loops[arrow.source].append(arrow)
    moves = [arrow for arrow in arrows if arrow.source != arrow.target]
    sizes = {
        stage.name: (
            max(_width(stage.name) * 1.1, _width(caption(stage))) + 28,
            max((_LOOP + 18 + _label_width(it) for it in loops[stage.name]), default=0),
        )
        for stage in workflow.stages
    }
    layout = lay_out(sizes, [Link(it.source, it.target, _label_width(it)) for it in moves])
    return Drawing(
        layout,
        [(stage, layout.boxes[stage.name]) for stage in workflow.stages],
        list(zip(moves, layout.routes, strict=True)),
        loops,
        {step["to"] for step in history},
    )


def caption(stage: Stage) -> str:
    if stage.final:
        return f"{capped(stage.succeeded)} ended"
    failed = f", {capped(stage.failed)} failed" if stage.failed else ""
    return f"{capped(stage.live)} here{failed}"


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _arrows(edges: Sequence[Edge], history: Sequence[Move]) -> Iterator[Arrow]:
    taken = {(it["from"], it["to"], it["activity"], it["cause"] == "failure") for it in history}
    for edge in edges:
        source, activity = edge.source, edge.activity
        ends = [(target, edge.when, False) for target in edge.targets or [source]]
        if edge.on_failure:
            ends.append((edge.on_failure, "if it fails", True))
        for target, when, is_failure in ends:
            is_taken = (source, target, activity, is_failure) in taken
            yield Arrow(source, target, activity, when, is_failure, is_taken)


def _label_width(arrow: Arrow) -> float:
    return max(_width(arrow.activity), _width(arrow.when)) + 8


def _width(name: str) -> float:
    return _CHARACTER * sum(1 + (unicodedata.east_asian_width(it) in "WF") for it in short(name))
