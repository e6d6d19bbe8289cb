"""What a node's logic needs of the ledger and the broker. The simulation implements these too."""

from collections.abc import Callable, Collection, Mapping
from typing import Protocol

from dueline._ledger.dispatch.claims import Claimed
from dueline._ledger.dispatch.parking import Parked
from dueline._ledger.dispatch.ticks import Advance, Ticked
from dueline._model.shards import Layout
from dueline._protocol.claim import Claim
from dueline._protocol.messages import Heartbeat, RollCall, Timer

Done = Callable[[list[Claim]], None]


class NodeLedger(Protocol):
    """The ledger. Each method is the statement of the same name."""

    @property
    def busy_s(self) -> float: ...

    async def clock(self) -> int: ...

    async def page(
        self, slots: Collection[int], after: tuple[int, int], limit: int
    ) -> list[Timer]: ...

    async def claim(
        self, serials: Collection[int], epochs: Mapping[int, int], max_bytes: int
    ) -> Claimed: ...

    async def tick(self, advances: list[Advance], epochs: Mapping[int, int]) -> Ticked: ...

    async def park(self, serials: Collection[int], epochs: Mapping[int, int]) -> Parked: ...

    async def mark_sent(self, versions: Mapping[int, int]) -> set[int]: ...

    async def layout(self) -> Layout: ...

    async def set_owner(self, epochs: Mapping[int, int], owner: str | None) -> Layout: ...

    async def move_slots(self, epochs: Mapping[int, int]) -> Layout: ...

    async def delete_retired(self, grace_us: int) -> Layout: ...


class Bus(Protocol):
    """The broker, for heartbeats and changes."""

    def gossip(self, message: Heartbeat | RollCall) -> None: ...

    async def follow(self, shards: Collection[int]) -> None:
        """Receive the changes of these shards, and of no others."""


class RunSender(Protocol):
    """The broker, for runs."""

    async def send(self, claims: list[Claim], now_us: int, done: Done) -> None:
        """Publish, and call `done` with each claim once the broker has confirmed it."""
