"""What commands and outcomes do to a repeating schedule's row."""

from dueline.recurrence import Repeat, Ticks
from dueline.schedule import Schedule
from dueline.series import Series, decode_series


def start(schedule: Schedule, repeat: Repeat, at_us: int | None, now_us: int) -> None:
    ticks = Ticks.starting(repeat, at_us, now_us)
    series = Series(ticks.repeat, ticks.first)
    _store(schedule, series)
    schedule.wake_us = series.wake_us(schedule.id, now_us)


def restart(schedule: Schedule, at_us: int, now_us: int) -> None:
    """Move the grid, or hold cron back. The ticks that ran still count towards `times`."""
    series = _load(schedule)
    # The past means now. A grid laid over it would run the same ticks a second time.
    ticks = Ticks.starting(series.repeat, max(at_us, now_us), now_us)
    series.repeat = ticks.repeat
    _go_on_from(schedule, series, ticks.first, now_us)


def resume(schedule: Schedule, now_us: int) -> None:
    """The ticks of the pause are not replayed."""
    series = _load(schedule)
    next_us = series.next_us
    if next_us is not None and next_us < now_us:
        next_us = Ticks(series.repeat).after(now_us - 1)
    _go_on_from(schedule, series, next_us, now_us)


def uncount(schedule: Schedule) -> None:
    """One of its ticks did not run after all."""
    series = _load(schedule)
    series.ran -= 1
    _store(schedule, series)


def run_ended(schedule: Schedule, run: Schedule, ended_us: int, now_us: int) -> None:
    """A run of the same id has ended, and a tick may be waiting for that."""
    if run.is_tick and run.series == schedule.serial and run.state == "missed":
        uncount(schedule)
    series = _load(schedule)
    series.busy_until_us = max(series.busy_until_us, ended_us)
    _store(schedule, series)
    if schedule.wake_us is None:
        schedule.version += 1
    else:  # never later: an overdue timer is how a node knows of a misfire
        schedule.wake_at(min(schedule.wake_us, max(series.wake_us(schedule.id, now_us), now_us)))


def _go_on_from(schedule: Schedule, series: Series, next_us: int | None, now_us: int) -> None:
    series.next_us, series.skipping, series.owed_until_us = next_us, None, 0
    _store(schedule, series)
    schedule.wake_at(series.wake_us(schedule.id, now_us))


def _load(schedule: Schedule) -> Series:
    assert schedule.repeat
    return decode_series(schedule.repeat)


def _store(schedule: Schedule, series: Series) -> None:
    schedule.repeat = series.encode()
    if series.upcoming_us is not None:
        schedule.due_us = series.upcoming_us
