"""The rows of one id: its latest use, and whatever else is live under it."""

from dueline.schedule import Schedule


class Rows:
    """One array may name an id thousands of times, so little here is a scan."""

    __slots__ = ("_others_in_flight", "latest", "others", "ticks")

    def __init__(self) -> None:
        self.latest: Schedule | None = None  # its latest use
        self.others: list[Schedule] = []  # the runs of a series, and earlier uses that are live
        self.ticks: list[Schedule] = []
        self._others_in_flight = False  # no command changes whether a run is in flight

    @property
    def holder(self) -> Schedule | None:
        return self.latest if self.latest and self.latest.live and self.latest.holds_id else None

    @property
    def in_flight(self) -> bool:
        return self._others_in_flight or bool(self.latest and self.latest.in_flight)

    def add(self, row: Schedule) -> None:
        other: Schedule | None = row
        if not row.series:
            other, self.latest = self.latest, row
        if other and other.live:
            self.others.append(other)
            self._others_in_flight |= other.in_flight
            if other.is_tick:
                self.ticks.append(other)

    def runs_of(self, series: Schedule) -> list[Schedule]:
        return [row for row in self.others if row.series == series.serial] if series.repeat else []

    def forget_ended(self) -> None:
        self.others = [row for row in self.others if row.live]
