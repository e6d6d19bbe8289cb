"""Who owns each shard. Every change is a compare-and-set, and raises the cluster's revision."""

from collections.abc import Mapping

from dueline._ledger.connection import Ledger
from dueline._ledger.statements import array
from dueline._model.shards import Layout, Shard

# Changes take turns on the cluster's row, so that revisions rise in the order of their commits.
NEXT_REVISION = "update {ns}.cluster set revision = revision + 1;"
NEXT_RELOAD = "update {ns}.cluster set revision = revision + 1, reload_revision = revision + 1;"
# The slots of the shards that still have the epochs in `held`. Those shards stay locked, so a node
# that takes them over waits for our commit, and then loads the timers that we made.
HELD_SLOTS = """array(
    select slot from {ns}.slots where shard = any(array(
        select shard from {ns}.shards
        join unnest(%(shards)s::integer[], %(epochs)s::bigint[]) held (shard, epoch)
            using (shard, epoch)
        for share of shards)))"""
_READ = """
    select (select array[revision, reload_revision] from {ns}.cluster),
           shard, owner, epoch, retired, emptied_us,
           coalesce(slots, '{}'), coalesce(moving, false)
    from {ns}.shards left join (
        select shard, array_agg(slot) as slots, bool_or(moving_to is not null) as moving
        from {ns}.slots group by shard) contents using (shard)
"""


def held(epochs: Mapping[int, int]) -> dict[str, str]:
    return {"shards": array(epochs.keys()), "epochs": array(epochs.values())}


async def read(ledger: Ledger, first: str = "", **parameters: object) -> Layout:
    """The layout, after the statements in `first`, which commit together."""
    rows = await ledger.fetch(first + _READ, **parameters)
    shards = {
        number: Shard(number, owner, epoch, frozenset(slots), moving, retired, emptied_us)
        for _, number, owner, epoch, retired, emptied_us, slots, moving in rows
    }
    revision, reload_revision = rows[0][0]
    return Layout(revision, shards, reload_revision)


async def set_owner(ledger: Ledger, epochs: Mapping[int, int], owner: str | None) -> Layout:
    """Change the owner of each shard that still has the given epoch."""
    return await read(
        ledger,
        NEXT_REVISION
        + """
        update {ns}.shards set owner = %(owner)s, epoch = (select revision from {ns}.cluster)
        where (shard, epoch) in (select * from unnest(%(shards)s::integer[], %(epochs)s::bigint[]));
        """,
        owner=owner,
        **held(epochs),
    )


async def ask_for_reload(ledger: Ledger) -> int:
    """Return a revision that makes each node that hears of it load its timers again."""
    return int(await ledger.fetch_value(NEXT_RELOAD + "select revision from {ns}.cluster"))
