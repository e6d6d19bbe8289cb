"""Commands on a repeating schedule, at moments that real processes cannot be made to hit."""

import itertools
import json

import pytest

from dueline import Rejected
from dueline._base.durations import DAY, HOUR, MINUTE, SECOND
from dueline._base.names import Names
from dueline._commands import parse_command
from dueline._commands.parse import parse_declared
from dueline._model.schedule import Schedule
from dueline._model.series import decode_series
from dueline._rules.changes import Changes
from dueline._rules.commands.by_id import apply_command
from dueline._rules.ticks import advance

NOON = 20_000 * DAY + 12 * HOUR


class Ledger:
    def __init__(self):
        self.rows, self._serials = [], itertools.count(1)

    @property
    def series(self):
        return next(row for row in self.rows if row.live and row.repeat)

    def send(self, now_us, *commands, declared=False):
        changes = Changes(
            [row for row in self.rows if row.live], now_us, self._serials, map(str, self._serials)
        )
        for command in commands:
            text = json.dumps({"id": "s"} | command).encode()
            parsed = (
                parse_declared(text, Names()) if declared else parse_command(text, Names(), now_us)
            )
            answer = apply_command(changes, parsed)
        self.rows += [new for new, _ in changes.created.values()]
        self.rows += [run for runs in changes.triggered.values() for run in runs]
        return answer

    def tick(self, now_us, state="dispatched"):
        """Return the run that the series' next tick becomes."""
        row, series = self.series, decode_series(self.series.repeat)
        step = advance(series, "s", row.wake_us, now_us, now_us + 50_000, busy=False)
        row.repeat, row.wake_us = series.encode(), step.wake_us
        [(due_us, out_us)] = step.runs
        run = Schedule(next(self._serials), "s", 0, "run", due_us, out_us, state, holds_id=False)
        run.kind, run.parent, run.is_tick = "series_run", row.serial, True
        self.rows.append(run)
        return run


def repeating(at=None, **repeat):
    return {"activity": "a", "if_exists": "replace", "at": at and at / SECOND, "repeat": repeat}


def test_replacing_a_series_does_not_run_its_last_tick_again():
    ledger, daily = Ledger(), repeating(NOON - 45 * DAY, every="1d")
    ledger.send(NOON + HOUR, daily)
    assert ledger.tick(NOON + HOUR).due_us == NOON

    ledger.send(NOON + 2 * HOUR, daily | {"payload": "edited"})

    assert ledger.series.due_us == NOON + DAY


@pytest.mark.parametrize(("state", "next_us"), [("scheduled", NOON), ("dispatched", NOON + DAY)])
@pytest.mark.parametrize(
    "commands", [[repeating(cron="0 12 * * *")], [{"op": "pause"}, {"op": "resume"}]]
)
def test_a_tick_that_has_just_become_a_run_is_neither_lost_nor_doubled(commands, state, next_us):
    ledger = Ledger()
    ledger.send(NOON - HOUR, repeating(cron="0 12 * * *"))
    run = ledger.tick(NOON - 40_000, state)

    answer = ledger.send(NOON - 30_000, *commands)

    assert (ledger.series.due_us, run.live) == (next_us, answer["in_flight"])
    assert run.live == (state == "dispatched")


@pytest.mark.parametrize("commands", [None, [{"op": "pause"}, {"op": "resume"}]])
def test_a_tick_that_jitter_still_holds_back_survives(commands):
    ledger, jittered = Ledger(), repeating(cron="0 12 * * *", jitter="20h")
    ledger.send(NOON - HOUR, jittered)
    out_us = ledger.series.wake_us
    assert out_us > NOON + MINUTE

    ledger.send(NOON + MINUTE, *commands or [jittered])

    assert ledger.series.wake_us == out_us


def test_the_at_of_a_declaration_only_anchors_its_grid():
    ledger = Ledger()
    ledger.send(NOON + HOUR, repeating(NOON - 45 * DAY, every="1d"), declared=True)
    assert ledger.series.due_us == NOON + DAY


def test_a_run_that_waits_for_its_retry_is_out_until_it_is_stopped():
    ledger = Ledger()
    ledger.send(NOON, repeating(NOON, every="1d"))
    ledger.tick(NOON, "scheduled").attempts = 1

    assert ledger.send(NOON + SECOND, {"op": "reschedule", "delay": "2d"})["in_flight"]
    assert not ledger.send(NOON + SECOND, {"op": "cancel"})["in_flight"]


def test_a_flood_of_triggers_is_refused():
    with pytest.raises(Rejected, match="triggered over 100"):
        Ledger().send(NOON, repeating(every="1d"), *[{"op": "trigger"}] * 101)
