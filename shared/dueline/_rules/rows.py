"""The rows of one id: its latest use, and whatever else is live under it."""

from dueline._model.schedule import Schedule


class Rows:
    """One array may name an id thousands of times, so a row is scanned only until it is stopped."""

    __slots__ = ("_others_out", "_stopped_out", "latest", "others", "ticks")

    def __init__(self) -> None:
        self.latest: Schedule | None = None
        self.others: list[Schedule] = []  # the runs of a series, and earlier uses that are live
        self.ticks: list[Schedule] = []
        self._others_out = False
        self._stopped_out = False

    @property
    def holder(self) -> Schedule | None:
        return self.latest if self.latest and self.latest.live and self.latest.holds_id else None

    @property
    def in_flight(self) -> bool:
        return self._others_out or self._stopped_out or bool(self.latest and self.latest.in_flight)

    def add(self, row: Schedule) -> None:
        other: Schedule | None = row
        if not row.series:
            other, self.latest = self.latest, row
        if other and other.live:
            self.others.append(other)
            self._others_out |= other.in_flight
            if other.is_tick:
                self.ticks.append(other)

    def runs_of(self, series: Schedule) -> list[Schedule]:
        return (
            [row for row in self.others if row.series == series.serial] if series.has_runs else []
        )

    def forget_stopped(self) -> None:
        """No command can change a row that has ended, or that is in flight and stopped."""
        self._stopped_out |= any(row.is_dispatched for row in self.others)
        self.others = [r for r in self.others if r.live and not (r.is_dispatched and r.stopped_by)]
        self._others_out = any(row.in_flight for row in self.others)
