"""The transaction in which a recorder applies a batch, and the fence around it."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from dueline.errors import Unavailable
from dueline.ledger.connection import Ledger

_LOCK = "hashtext('dueline recording'), hashtext('{ns}')"
# Batches share this lock. Whatever they rely on, the epoch or the place of the slots, is changed
# only under the exclusive one. Unlike a row lock, it serves its waiters in order.
SHARE_RECORDING = f"select pg_advisory_xact_lock_shared({_LOCK});"
STOP_RECORDING = f"select pg_advisory_xact_lock({_LOCK});"


@dataclass
class Recording:
    ledger: Ledger
    now_us: int = 0
    shard_of_slot: tuple[int, ...] = ()
    gated_queues: frozenset[str] = frozenset()
    _reload_revision: int = 0

    @contextlib.asynccontextmanager
    async def batch(self, epoch: int | None = None) -> AsyncIterator[None]:
        """Begin a transaction, and refresh `now_us` and the layout. Commands give their `epoch`."""
        async with self.ledger.transaction(
            SHARE_RECORDING
            + """
            select {now}, recorder_epoch, reload_revision,
                   case when reload_revision <> %(known)s
                        then array(select shard from {ns}.slots order by slot) end,
                   case when reload_revision <> %(known)s
                        then array(select queue from {ns}.queues where paused or gap_us > 0) end
            from {ns}.cluster
            """,
            known=self._reload_revision,
        ) as [(self.now_us, active_epoch, self._reload_revision, layout, gated)]:
            if layout:
                self.shard_of_slot, self.gated_queues = tuple(layout), frozenset(gated)
            if epoch is not None and epoch != active_epoch:
                raise Unavailable("Another recorder has taken over the commands.")
            yield


async def raise_epoch(ledger: Ledger) -> int:
    """Fence off every recorder that was active before."""
    [(epoch,)] = await ledger.fetch(
        STOP_RECORDING
        + "update {ns}.cluster set recorder_epoch = recorder_epoch + 1 returning recorder_epoch"
    )
    return int(epoch)
