"""Shards as the ledger has them, and the rules for sharing them out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

MOST_SHARDS = 256

Holder = TypeVar("Holder", int, str)


@dataclass(frozen=True)
class Shard:
    number: int
    owner: str | None = None
    epoch: int = 0
    slots: frozenset[int] = frozenset()
    moving: bool = False  # some of its slots are to go to other shards
    retired: bool = False
    emptied_us: int | None = None


@dataclass(frozen=True)
class Layout:
    revision: int = 0
    shards: Mapping[int, Shard] = field(default_factory=dict)
    reload_revision: int = 0  # the revision at which nodes last had to reload their timers


def deal(layout: Layout, members: Collection[str]) -> dict[int, str]:
    """Who should own each shard. Shares differ by one at most, and as few shards as can be move.

    Every node works this out for itself, and gets the same result from the same facts.
    """
    in_use = {number: shard.owner for number, shard in layout.shards.items() if not shard.retired}
    owners = _even_out(in_use, members)
    # A retired shard is soon gone, so it stays where it is and counts for nothing.
    for number in layout.shards.keys() - in_use.keys():
        owner = layout.shards[number].owner
        owners[number] = owner if owner is not None and owner in members else min(members)
    return owners


def spread(shard_of_slot: Mapping[int, int], shards: Collection[int]) -> dict[int, int]:
    """The fewest slots to move, and where, so that `shards` hold them all, and evenly."""
    placed = _even_out(shard_of_slot, shards)
    return {slot: shard for slot, shard in placed.items() if shard != shard_of_slot[slot]}


def _even_out(
    holder_of: Mapping[int, Holder | None], holders: Collection[Holder]
) -> dict[int, Holder]:
    """Give each holder its share of the items, within one, moving as few as can be."""
    held: dict[Holder, list[int]] = {holder: [] for holder in sorted(holders)}
    free = []
    for item, holder in sorted(holder_of.items(), key=lambda pair: pair[0]):
        if holder is not None and holder in held:
            held[holder].append(item)
        else:
            free.append(item)
    share, extra = divmod(len(holder_of), len(held))
    # The larger shares go to those that have one already.
    ranked = sorted(held, key=lambda holder: len(held[holder]) <= share)
    quotas = {holder: share + (rank < extra) for rank, holder in enumerate(ranked)}
    for holder, items in held.items():
        free += items[quotas[holder] :]
    free.sort(reverse=True)
    placed: dict[int, Holder] = {}
    for holder, items in held.items():
        kept = items[: quotas[holder]]
        kept += [free.pop() for _ in range(quotas[holder] - len(kept))]
        placed.update(dict.fromkeys(kept, holder))
    return placed
