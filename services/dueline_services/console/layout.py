"""Lays a directed graph out in layers, from top to bottom. No I/O.

Boxes take the even rows. An arrow gets a slot of its own in every row that it crosses, and its
label is the first of those, so nothing is ever drawn over a box or a label.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

BOX_HEIGHT = 50
LABEL_HEIGHT = 32
_ROW = 76
_GAP = 22
_MARGIN = 14
_SWEEPS = 8


class Link(NamedTuple):
    source: str
    target: str
    label_width: float


@dataclass(eq=False)
class Slot:
    row: int
    width: float = 0
    beside: float = 0  # kept free on its right
    x: float = 0  # of its middle
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)

    @property
    def y(self) -> float:
        return _MARGIN + BOX_HEIGHT / 2 + self.row * _ROW


class Route(NamedTuple):
    path: str  # in SVG's notation, from the source to the target
    label: Slot


class GraphLayout(NamedTuple):
    width: float
    height: float
    boxes: dict[str, Slot]
    routes: list[Route]  # in the order of the links


def lay_out(sizes: Mapping[str, tuple[float, float]], links: Sequence[Link]) -> GraphLayout:
    """`sizes` has each box's width and the room beside it. No link may be from a box to itself."""
    ranks = _ranks(list(sizes), links)
    boxes = {name: Slot(2 * ranks[name], *size) for name, size in sizes.items()}
    chains = [_chain(boxes[link.source], boxes[link.target], link.label_width) for link in links]
    slots = [*boxes.values(), *(slot for chain in chains for slot in chain[1:-1])]
    rows: list[list[Slot]] = [[] for _ in range(2 * max(ranks.values()) + 1)]
    for slot in slots:
        rows[slot.row].append(slot)
    _arrange(rows)
    shift = _MARGIN - min(slot.x - slot.width / 2 for slot in slots)
    for slot in slots:
        slot.x += shift
    return GraphLayout(
        max(slot.x + slot.width / 2 + slot.beside for slot in slots) + _MARGIN,
        rows[-1][0].y + BOX_HEIGHT / 2 + _MARGIN,
        boxes,
        [Route(_path(chain), chain[1]) for chain in chains],
    )


def _ranks(names: list[str], links: Sequence[Link]) -> dict[str, int]:
    """The longest way to each box, leaving out the links that close a loop."""
    targets: dict[str, list[str]] = defaultdict(list)
    for link in links:
        targets[link.source].append(link.target)
    seen: set[str] = set()
    finished: list[str] = []

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for target in targets[name]:
                visit(target)
            finished.append(name)

    for name in names:
        visit(name)
    order = {name: place for place, name in enumerate(reversed(finished))}
    ranks = dict.fromkeys(names, 0)
    for name in order:
        for target in targets[name]:
            if order[target] > order[name]:
                ranks[target] = max(ranks[target], ranks[name] + 1)
    return ranks


def _chain(source: Slot, target: Slot, label_width: float) -> list[Slot]:
    step = 1 if target.row > source.row else -1
    chain = [source, *map(Slot, range(source.row + step, target.row, step)), target]
    chain[1].width = label_width
    for upper, lower in pairwise(chain[::step]):
        upper.below.append(lower)
        lower.above.append(upper)
    return chain


def _arrange(rows: list[list[Slot]]) -> None:
    """Sweep down and up, drawing each slot towards its neighbours. That also undoes crossings."""
    for row in rows:
        _place(row, [0] * len(row))
    for sweep in range(2 * _SWEEPS + 1):
        for row in rows[::-1] if sweep % 2 else rows:
            wishes = {slot: _wish(slot, sweep) for slot in row}
            if sweep <= _SWEEPS:
                row.sort(key=wishes.__getitem__)
            _place(row, [wishes[slot] for slot in row])


def _wish(slot: Slot, sweep: int) -> float:
    neighbours = slot.below if sweep % 2 else slot.above
    if sweep > _SWEEPS:  # the order is settled: now straighten
        neighbours = slot.above + slot.below
    return fmean(other.x for other in neighbours or [slot])


def _place(row: list[Slot], wishes: Sequence[float]) -> None:
    """Puts each slot as near to its wished-for x as it can go, in order and without overlap."""
    gaps = ((a.width + b.width) / 2 + a.beside + _GAP for a, b in pairwise(row))
    offsets = list(accumulate(gaps, initial=0.0))
    crowds: list[list[float]] = []  # slots that touch, and so move as one
    for wish, offset in zip(wishes, offsets, strict=True):
        crowds.append([wish - offset])
        while len(crowds) > 1 and fmean(crowds[-2]) > fmean(crowds[-1]):
            crowds[-2:] = [crowds[-2] + crowds[-1]]
    starts = (start for crowd in crowds for start in [fmean(crowd)] * len(crowd))
    for slot, start, offset in zip(row, starts, offsets, strict=True):
        slot.x = start + offset


def _path(chain: list[Slot]) -> str:
    way = 1 if chain[-1].row > chain[0].row else -1
    x, y = _port(chain[0], chain[1]), chain[0].y + way * BOX_HEIGHT / 2
    path = f"M{x:.0f} {y:.0f}"
    for before, slot in pairwise(chain):
        is_last = slot is chain[-1]
        reach = way * (LABEL_HEIGHT if slot.row % 2 else BOX_HEIGHT) / 2
        to_x, to_y = _port(slot, before) if is_last else slot.x, slot.y - reach
        to_y -= way * 7 * is_last  # the arrowhead's length
        middle = (y + to_y) / 2
        path += f"C{x:.0f} {middle:.0f} {to_x:.0f} {middle:.0f} {to_x:.0f} {to_y:.0f}"
        x, y = to_x, to_y + way if is_last else slot.y + reach
        path += f"V{y:.0f}"
    return path


def _port(box: Slot, neighbour: Slot) -> float:
    """Arrows share a box's side evenly, in the order of where they lead."""
    side = sorted(box.below if neighbour.row > box.row else box.above, key=lambda it: it.x)
    return box.x + box.width * ((side.index(neighbour) + 1) / (len(side) + 1) - 0.5)
