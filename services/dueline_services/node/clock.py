"""The ledger's clock, as seen from a node. The node's own time of day plays no part."""

from dueline._base.durations import SECOND

_DRIFT = 200e-6  # the most that two clocks are taken to part, per second


class LedgerClock:
    """Times of the node are seconds on a monotonic clock."""

    def __init__(self) -> None:
        self._read_at = 0.0
        self._reading_us: int | None = None

    def observe(self, sent: float, received: float, ledger_us: int) -> None:
        """The ledger showed `ledger_us` at some moment between `sent` and `received`."""
        latest_us = ledger_us + (received - sent) * SECOND
        # An older reading is kept while it is the tighter one, and this one does not refute it.
        if self._reading_us is None or not ledger_us < self.at_least_us(received) <= latest_us:
            self._read_at, self._reading_us = received, ledger_us

    def at_least_us(self, now: float) -> int:
        """The ledger's clock is no earlier than this. It decides when to publish."""
        return (self._reading_us or 0) + int((now - self._read_at) * (1 - _DRIFT) * SECOND)

    def perhaps_us(self, now: float) -> int:
        """It may be as late as this. It decides when to claim, which the ledger checks."""
        return (self._reading_us or 0) + int((now - self._read_at) * (1 + _DRIFT) * SECOND)
