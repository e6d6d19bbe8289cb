"""The ledger's clock, as seen from a node. The node's own time of day plays no part."""

from dueline._base.durations import SECOND

_DRIFT = 200e-6  # the most that two clocks are assumed to drift apart, per second


class LedgerClock:
    """The node's own times are in seconds, on a monotonic clock."""

    def __init__(self) -> None:
        self._read_at = 0.0
        self._reading_us: int | None = None

    def observe(self, sent: float, received: float, ledger_us: int) -> None:
        """The ledger showed `ledger_us` at some moment between `sent` and `received`."""
        latest_us = ledger_us + (received - sent) * SECOND
        # Keep the older reading if it gives a later time that the new reading still allows.
        if self._reading_us is None or not ledger_us < self.at_least_us(received) <= latest_us:
            self._read_at, self._reading_us = received, ledger_us

    def at_least_us(self, now: float) -> int:
        """The earliest that the ledger's clock can be. Runs are published by this time."""
        return (self._reading_us or 0) + int((now - self._read_at) * (1 - _DRIFT) * SECOND)

    def perhaps_us(self, now: float) -> int:
        """An estimate that errs late. Runs are claimed by this time, and the ledger checks."""
        return (self._reading_us or 0) + int((now - self._read_at) * (1 + _DRIFT) * SECOND)
