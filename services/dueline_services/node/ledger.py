"""The real ledger behind a node."""

from collections.abc import Collection, Mapping

from dueline._ledger import Ledger
from dueline._ledger.dispatch import claims, ownership, parking, resharding, ticks
from dueline._ledger.dispatch.claims import Claimed
from dueline._ledger.dispatch.parking import Parked
from dueline._ledger.dispatch.ticks import Advance, Ticked
from dueline._model.shards import Layout
from dueline._protocol.messages import Timer

_MANY_SERIES = 200


class PostgresLedger:
    """Claims have a connection to themselves, so that no other statement makes a run late."""

    def __init__(self, claiming: Ledger, general: Ledger) -> None:
        self._claiming = claiming
        self._general = general

    @property
    def busy_s(self) -> float:
        return max(self._claiming.busy_s, self._general.busy_s)

    async def clock(self) -> int:
        return await claims.clock(self._general)

    async def page(self, slots: Collection[int], after: tuple[int, int], limit: int) -> list[Timer]:
        return await claims.page(self._general, slots, after, limit)

    async def claim(
        self, serials: Collection[int], epochs: Mapping[int, int], max_bytes: int
    ) -> Claimed:
        return await claims.claim(self._claiming, serials, epochs, max_bytes)

    async def mark_sent(self, versions: Mapping[int, int]) -> set[int]:
        return await claims.mark_sent(self._general, versions)

    async def layout(self) -> Layout:
        return await ownership.read(self._general)

    async def set_owner(self, epochs: Mapping[int, int], owner: str | None) -> Layout:
        return await ownership.set_owner(self._general, epochs, owner)

    async def move_slots(self, epochs: Mapping[int, int]) -> Layout:
        return await resharding.move_slots(self._general, epochs)

    async def delete_retired(self, grace_us: int) -> Layout:
        return await resharding.delete_retired(self._general, grace_us)

    async def tick(self, advances: list[Advance], epochs: Mapping[int, int]) -> Ticked:
        ledger = self._general if len(advances) >= _MANY_SERIES else self._claiming
        return await ticks.tick(ledger, advances, epochs)

    async def park(self, serials: Collection[int], epochs: Mapping[int, int]) -> Parked:
        return await parking.park(self._claiming, serials, epochs)
