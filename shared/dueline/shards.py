"""Shards as the ledger has them, and the rules for sharing them out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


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


def deal(layout: Layout, members: Collection[str]) -> dict[int, str]:
    """Who should own each shard: within one of a fair share each, with the fewest moves.

    Every node works this out for itself, and gets the same result from the same facts.
    """
    held: dict[str, list[int]] = {member: [] for member in sorted(members)}
    free, owners = [], {}
    for number, shard in sorted(layout.shards.items()):
        if shard.retired:  # soon gone, so it stays where it is and counts for nothing
            owners[number] = shard.owner if shard.owner in held else min(held)
        elif shard.owner in held:
            held[shard.owner].append(number)
        else:
            free.append(number)
    share, extra = divmod(len(layout.shards) - len(owners), len(held))
    # The larger shares go to those who hold most already.
    ranked = sorted(held, key=lambda member: -min(len(held[member]), share + 1))
    quotas = {member: share + (rank < extra) for rank, member in enumerate(ranked)}
    for member, numbers in held.items():
        free += numbers[quotas[member] :]
    free.sort(reverse=True)
    for member, numbers in held.items():
        kept = numbers[: quotas[member]]
        kept += [free.pop() for _ in range(quotas[member] - len(kept))]
        owners.update(dict.fromkeys(kept, member))
    return owners
