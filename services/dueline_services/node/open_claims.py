"""A node's claims, from the ledger's yes until their marks are committed. Times are passed in."""

import bisect
from collections import Counter, deque
from collections.abc import Collection
from operator import attrgetter

from dueline._base import limits
from dueline._ledger.dispatch.claims import Claim

_MOST_RUNS = 25_000
_MOST_UNCONFIRMED = 10_000
_MOST_BYTES = 32 * limits.MIB
_MARKS_AT_ONCE = 5_000
# Quick runs end while their marks wait, and then need none. But a claim that is not yet marked is
# sent again if this node dies, so they wait only where the work saved is worth having.
_BUSY_RUNS, _BUSY_AGE_S = 32, 0.2
_BURST_RUNS, _BURST_AGE_S = 2_500, 0.45

_in_order = attrgetter("wake_us", "serial", "version")
_wake_us = attrgetter("wake_us")


class OpenClaims:
    """A claim is held until its instant, then is with the broker, and then is confirmed."""

    def __init__(self) -> None:
        self.held: list[Claim] = []
        self.confirmed = 0
        self._confirmed: deque[tuple[float, list[Claim]]] = deque()
        self._by_shard: Counter[int] = Counter()
        self._bytes = 0

    def __len__(self) -> int:
        return self._by_shard.total()

    @property
    def is_full(self) -> bool:
        return self._needs_room or len(self) - self.confirmed >= _MOST_UNCONFIRMED

    @property
    def _needs_room(self) -> bool:
        return len(self) >= _MOST_RUNS or self._bytes >= _MOST_BYTES

    def busy_shards(self, shards: Collection[int]) -> list[int]:
        return [shard for shard in shards if self._by_shard[shard]]

    def hold(self, claims: list[Claim]) -> None:
        self.held += claims
        self.held.sort(key=_in_order)
        self._by_shard.update([claim.shard for claim in claims])
        self._bytes += _size(claims)

    def take_due(self, now_us: int) -> list[Claim]:
        count = bisect.bisect(self.held, now_us, key=_wake_us)
        due = self.held[:count]
        del self.held[:count]
        return due

    def confirm(self, claims: list[Claim], now_s: float) -> None:
        self._confirmed.append((now_s, claims))
        self.confirmed += len(claims)

    def _should_mark(self, now_s: float) -> bool:
        """Whether a mark has waited long enough, or must make room."""
        if not self._confirmed or self._needs_room:
            return bool(self._confirmed)
        if self.confirmed < _BUSY_RUNS:
            return True
        age_s = _BURST_AGE_S if self.confirmed >= _BURST_RUNS else _BUSY_AGE_S
        return self._confirmed[0][0] + age_s <= now_s

    def take_to_mark(self, now_s: float) -> list[Claim]:
        """The oldest. Each must come back, to `release` or to `confirm`."""
        claims: list[Claim] = []
        while len(claims) < _MARKS_AT_ONCE and self._should_mark(now_s):
            claims += self._confirmed.popleft()[1]
        self.confirmed -= len(claims)
        return claims

    def take_of_shards(self, shards: Collection[int]) -> list[Claim]:
        """Likewise, all that are confirmed in these shards, however young."""
        claims = [it for _, some in self._confirmed for it in some if it.shard in shards]
        self._confirmed = deque(
            (since_s, left)
            for since_s, some in self._confirmed
            if (left := [it for it in some if it.shard not in shards])
        )
        self.confirmed -= len(claims)
        return claims

    def release(self, claims: list[Claim]) -> None:
        self._by_shard -= Counter([claim.shard for claim in claims])
        self._bytes -= _size(claims)


def _size(claims: list[Claim]) -> int:
    return sum([len(claim.payload) + len(claim.options) for claim in claims])
