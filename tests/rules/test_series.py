"""What becomes of each tick: misfires, overlaps and ends."""

import random
import time

import pytest

from dueline._base.durations import DAY, SECOND
from dueline._model.recurrence import Repeat
from dueline._model.schedule import Schedule
from dueline._model.series import Series, decode_series
from dueline._rules.series import run_ended
from dueline._rules.ticks import advance

START = 1_800_000_000 * SECOND
AHEAD = 50_000


class Play:
    """A node and a recorder around one series, in seconds from its first tick."""

    def __init__(self, lasts=0.01, lag=0.05, **repeat):
        if "cron" not in repeat:
            repeat.setdefault("every_us", SECOND)
        series = Series(Repeat(start_us=START, **repeat), START)
        self.row = Schedule(1, "id", 0, "", START, series.wake_us("id", 0), repeat=series.encode())
        self.lasts = lasts if callable(lasts) else lambda _: lasts
        self.lag, self.now = lag, START - SECOND
        self.runs, self.spans, self.skips, self._out = [], [], {}, []

    def away_until(self, second):
        self.now = START + int(second * SECOND)
        return self

    def until(self, second):
        while self.row.wake_us is not None:
            heard = min(self._out, default=2**62) + int(self.lag * SECOND)
            moment = max(min(heard, self.row.wake_us - AHEAD // 2), self.now)
            if moment > START + second * SECOND:
                break
            self.now = moment
            self._hear() if heard <= moment else self._look()
        return self

    def _hear(self):
        self._out.remove(ended := min(self._out))
        run_ended(self.row, Schedule(2, "id", 0, "", 0, None, "succeeded"), ended, self.now)

    def _look(self):
        series, now = decode_series(self.row.repeat), self.now
        step = advance(series, "id", self.row.wake_us, now, now + AHEAD, busy=bool(self._out))
        self.row.repeat, self.row.wake_us = series.encode(), step.wake_us
        for tick, out in step.runs:
            self.runs.append((tick - START) / SECOND)
            began = max(out, now)
            self._out.append(began + int(self.lasts(self.runs[-1]) * SECOND))
            self.spans.append((began, self._out[-1]))
        self.skips |= {skip.first_us: skip for skip in step.skips}

    @property
    def skipped(self):
        return [
            (
                skip.reason,
                (skip.first_us - START) / SECOND,
                (skip.last_us - START) / SECOND,
                skip.ticks,
            )
            for skip in self.skips.values()
        ]


def test_times_counts_the_ticks_that_ran_and_the_series_ends_with_the_last():
    play = Play(lasts=1.5, times=3).until(5)
    assert (play.runs, play.row.wake_us is None) == ([0, 2, 4], False)
    assert play.until(6).row.wake_us is None


@pytest.mark.parametrize(
    ("policy", "caught_up", "skipped"),
    [
        ({"misfire": "once"}, [57], [("misfire", 3, 56, 54)]),
        ({"misfire": "skip"}, [], [("misfire", 3, 57, 55)]),
        ({"misfire": "all"}, range(3, 58), []),
        ({"misfire": "all", "max_catch_up": 4}, range(54, 58), [("misfire", 3, 53, 51)]),
    ],
)
@pytest.mark.parametrize("overlap", ["skip", "wait", "allow"])
def test_misfire(policy, caught_up, skipped, overlap):
    play = Play(lasts=0.001, lag=0.001, grace_us=3 * SECOND, overlap=overlap, **policy)

    play.until(2.5).away_until(60.5).until(63.5)

    assert play.runs == [0, 1, 2, *caught_up, 58, 59, 60, 61, 62, 63]
    assert play.skipped == skipped


@pytest.mark.parametrize("rhythm", [{}, {"cron": "* * * * * *", "timezone": "Europe/Berlin"}])
@pytest.mark.parametrize(("misfire", "count"), [("skip", 0), ("once", 1), ("all", 1000)])
def test_a_jump_of_ten_years_costs_no_more_than_its_catch_up(rhythm, misfire, count):
    began, later = time.process_time(), 3653 * DAY // SECOND
    play = Play(misfire=misfire, overlap="allow", **rhythm).until(0.5)

    play.away_until(later + 0.5).until(later + 1.5)

    assert time.process_time() - began < 5
    assert play.runs == [0, *range(later - 9 - count, later + 2)]
    assert play.skipped == [
        ("misfire", 1, later - 10 - count, None if rhythm else later - 10 - count)
    ]


@pytest.mark.parametrize("back", [2.02, 2.3, 2.9, 2.99, 3.4])
def test_ticks_that_fell_due_during_a_failover_all_run(back):
    play = Play().until(0.5).away_until(back).until(8.5)
    assert (play.runs, play.skipped) == (list(range(9)), [])


@pytest.mark.parametrize(
    ("overlap", "runs", "skipped"),
    [
        ("skip", [0, 4, 5, 6], [("overlap", 1, 3, 3)]),
        ("wait", [0, 1, 4, 5, 6], [("overlap", 2, 3, 2)]),
        ("allow", list(range(7)), []),
    ],
)
def test_overlap(overlap, runs, skipped):
    play = Play(lasts=lambda tick: 3.5 if tick == 0 else 0.1, overlap=overlap).until(6.5)
    assert (play.runs, play.skipped) == (runs, skipped)


def test_a_run_that_ended_in_time_costs_no_tick_though_its_outcome_was_slow():
    assert Play(lasts=0.95, lag=0.3, every_us=2 * SECOND).until(6.5).runs == [0, 2, 4, 6]
    assert Play(lasts=0.01, lag=0.06, every_us=100_000).until(0.96).skipped == []


@pytest.mark.parametrize(("overlap", "waited"), [("wait", [1]), ("skip", [])])
def test_a_node_that_is_briefly_late_does_not_owe_the_ticks_of_a_long_run(overlap, waited):
    play = Play(lasts=lambda tick: 0.01 if tick else 100.2, overlap=overlap).until(100.3 - 0.06)
    play.now = START + 100_250_000
    play._hear()

    play.away_until(100.9).until(102.5)

    assert play.runs == [0, *waited, 101, 102]


def test_a_stored_tick_that_new_zone_rules_have_moved_can_still_be_skipped():
    series = Series(Repeat(cron="0 0 1 1 *"), next_us=START)

    step = advance(series, "id", START + SECOND, START + SECOND, START + SECOND, busy=True)

    assert [skip.first_us for skip in step.skips] == [START]
    assert series.next_us > START


def test_a_tick_that_waits_is_not_a_misfire():
    play = Play(lasts=100, overlap="wait", misfire="skip", every_us=60 * SECOND).until(150)
    assert (play.runs, play.skipped) == ([0, 60], [])


@pytest.mark.parametrize("seed", range(150))
def test_every_tick_runs_or_is_recorded_as_skipped_and_runs_never_meet(seed):
    chance = random.Random(seed)
    policies = {
        "misfire": chance.choice(["once", "skip", "all"]),
        "overlap": chance.choice(["skip", "wait"]),
        "grace_us": chance.choice([SECOND // 10, 5 * SECOND]),
        "jitter_us": chance.choice([0, 5 * SECOND]),
        "max_catch_up": 5,
        "until_us": START + 100 * SECOND,
    }
    play = Play(lasts=lambda _: chance.expovariate(1), **policies)
    for second in range(10, 100, 30):
        play.until(second).away_until(second + chance.uniform(0, 20))
    play.until(10_000)

    skipped = [tick for _, a, b, _ in play.skipped for tick in range(int(a), int(b) + 1)]
    assert sorted(play.runs + skipped) == list(range(101))
    assert sum(count for *_, count in play.skipped) == len(skipped)
    assert play.runs == sorted(play.runs)
    assert all(a[1] <= b[0] for a, b in zip(play.spans, play.spans[1:], strict=False))
    assert play.row.wake_us is None
