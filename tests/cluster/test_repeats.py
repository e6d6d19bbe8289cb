"""Repeating schedules, and pause, resume and trigger, through real processes."""

import json
import time
import uuid
from datetime import datetime

import pytest

from dueline import Rejected
from tests.support.waiting import sleep_until, wait_until


@pytest.fixture
def id(running):
    id = uuid.uuid4().hex
    yield id
    running.client.cancel(id)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def offsets(starts, first):
    return [round(start.due - first, 3) for start in starts]


def test_every_keeps_its_grid_and_each_tick_has_its_own_run(running, id):
    first = round(time.time() + 0.3, 3)
    running.client.schedule(
        "record", 7, id=id, at=first, every="400ms", times=4, tags=["t"], overlap="allow"
    )

    view = running.wait_for_state(id, "succeeded")

    starts = running.journal.entries(id)
    assert offsets(starts, first) == [0, 0.4, 0.8, 1.2]
    assert all(s.at >= s.due and (s.payload, s.tags) == (7, ["t"]) for s in starts)
    assert [run["id"] for run in view["runs"]] == [start.run_id for start in starts]
    assert len({start.run_id for start in starts}) == 4
    assert running.client.cancel(id).outcome == "too_late"


def test_cron_from_raw_json_with_a_message_target_and_jitter(running, id):
    queue, received = running.raw.listen()
    repeat = {"cron": "* * * * * *", "times": 2, "jitter": "300ms"}
    command = {"id": id, "message": {"routing_key": queue, "body": "hi"}, "repeat": repeat}
    assert running.raw.ask(command | {"timezone": "Asia/Kathmandu"})["outcome"] == "scheduled"

    runs = running.wait_for_state(id, "succeeded")["runs"]

    assert [seconds(run["due_at"]) % 1 for run in runs] == [0, 0]
    run_ids = [received.get(timeout=30).properties.headers["x-dueline-run-id"] for _ in runs]
    assert run_ids == [run["id"] for run in runs]


def test_a_failed_run_does_not_end_its_schedule_and_can_be_retried(running, id):
    running.client.schedule("flaky", 1, id=id, delay=0, every="300ms", times=3, retry=1)
    first, _, last = running.wait_for_state(id, "succeeded")["runs"]
    assert (first["state"], last["state"]) == ("failed", "failed")

    assert running.client.retry(id).outcome == "retried"
    assert running.client.retry(id, run_id=first["id"]).outcome == "retried"

    states = ["succeeded", "failed", "succeeded"]
    wait_until(lambda: [run["state"] for run in running.show(id)["runs"]] == states)


@pytest.mark.parametrize("by", ["id", "tag"])
def test_one_cancel_ends_the_series_and_the_retries_of_its_run(running, id, tmp_path, by):
    payload = {"gate": str(tmp_path / "gate"), "fail": True}
    running.client.schedule("gated", payload, id=id, delay=0, every="100ms", tags=[id])
    running.wait_for_starts(1, id)

    receipt = running.client.cancel(**{by: id})

    assert (receipt.outcome, receipt.in_flight) == ("cancelled", True)
    assert receipt.count == (1 if by == "tag" else None)
    (tmp_path / "gate").touch()
    wait_until(lambda: not running.show(id)["in_flight"])
    assert running.sql("select count(*) from {ns}.schedules where id = %s", id) == [(0,)]
    assert [run["state"] for run in running.show(id)["runs"]] == ["cancelled"]


@pytest.mark.parametrize("op", ["cancel", "pause", "reschedule", "replace"])
def test_nothing_goes_out_after_an_answer_that_raced_a_tick(running, id, op):
    client, first = running.client, round(time.time() + 0.5, 3)
    ids = [f"{id}-{n}" for n in range(40)]
    repeat = {"every": "200ms", "overlap": "allow"}
    client.schedule_many(
        {"id": each, "activity": "quick", "at": first + n / 200, "repeat": repeat, "tags": [id]}
        for n, each in enumerate(ids)
    )
    fields = {
        "reschedule": {"op": op, "delay": "1h"},
        "replace": {"activity": "quick", "delay": "1h", "if_exists": "replace", "tags": [id]},
    }.get(op, {"op": op})
    sleep_until(first + 0.2)
    last_word = {}
    for each in ids:
        [receipt] = client.schedule_many([{"id": each} | fields], wait=True)
        # What is out was claimed before the answer, at most 50 ms ahead.
        last_word[each] = receipt.in_flight, time.time()
    sleep_until(time.time() + 0.5)

    wait_until(lambda: "dispatched" not in running.counts())
    client.cancel(tag=id)
    for each, (in_flight, answered_at) in last_word.items():
        later = [start for start in running.journal.entries(each) if start.at > answered_at]
        assert all(in_flight and start.due < answered_at + 0.05 for start in later)


def test_triggers_beyond_the_limit_are_rejected_alone(running, id):
    series = {"id": id, "activity": "quick", "repeat": {"every": "1h"}}
    answers = running.raw.ask([series, *[{"op": "trigger", "id": id}] * 101])

    assert [answer["outcome"] for answer in answers[-2:]] == ["triggered", "rejected"]
    running.wait_for_starts(100, id)


def test_resuming_does_not_replay_the_pause_and_trigger_keeps_the_times(running, id):
    client, first = running.client, round(time.time(), 3)
    client.schedule("quick", id=id, at=first, every="500ms", misfire="all")
    running.wait_for_starts(1, id)
    assert (receipt := client.pause(id)).outcome == receipt.state == "paused"
    paused_at = time.time()
    assert client.trigger(id).outcome == "triggered"
    triggered_at = time.time()
    sleep_until(paused_at + 1.5)
    count, resuming_at = len(running.journal.entries(id)), time.time()

    assert client.resume(id).outcome == "resumed"

    starts = running.wait_for_starts(count + 2, id)
    [triggered] = [start for start in starts if paused_at < start.due < triggered_at][-1:]
    ticks = [start for start in starts if start is not triggered]
    assert all(offset % 0.5 == 0 for offset in offsets(ticks, first))
    assert not [tick for tick in ticks if paused_at + 0.05 < tick.due < resuming_at]


def test_pause_resume_and_trigger_of_a_single_run(running, id):
    client, due = running.client, time.time() + 1
    commands = [{"id": id, "activity": "quick", "at": due}, {"op": "pause", "id": id}]
    assert [receipt.state for receipt in client.schedule_many(commands, wait=True)][1] == "paused"
    sleep_until(due + 0.3)
    assert client.reschedule(id, delay="1h").state == "paused"
    assert client.resume(id).state == "scheduled"
    assert not running.journal.entries(id)

    assert client.trigger(id).outcome == "triggered"

    running.wait_for_state(id, "succeeded")
    answers = [getattr(client, op)(id).outcome for op in ("pause", "resume", "trigger")]
    assert answers == ["too_late", "too_late", "not_found"]
    assert {getattr(client, op)("nobody").outcome for op in ("pause", "resume", "trigger")} == {
        "not_found"
    }


def test_every_op_on_a_series_within_one_array(running, id):
    series = {"id": id, "activity": "record", "repeat": {"every": "1h"}, "if_exists": "replace"}
    trigger = {"op": "trigger", "id": id}
    running.raw.ask(series | {"payload": "stored"})

    answers = running.raw.ask(
        [
            *(trigger, series | {"payload": "withdrawn"}, trigger, {"op": "cancel", "id": id}),
            *(series | {"payload": "kept"}, trigger, trigger, {"op": "pause", "id": id}),
            {"op": "reschedule", "id": id, "at": "2040-01-01T00:00:00Z"},
        ]
    )

    assert "rejected" not in {answer["outcome"] for answer in answers}
    assert [start.payload for start in running.wait_for_starts(2, id)] == ["kept", "kept"]
    assert running.show(id)["state"] == "paused"
    running.client.resume(id)
    assert running.show(id)["next_ticks"][:2] == ["2040-01-01T00:00:00Z", "2040-01-01T01:00:00Z"]


def test_a_series_can_be_edited_while_it_runs_and_its_runs_still_never_meet(running, id, tmp_path):
    running.client.schedule("gated", {"gate": str(tmp_path / "gate")}, id=id, delay=0, every="1h")
    running.wait_for_starts(1, id)

    receipt = running.client.schedule(
        "quick", id=id, delay=0, every="1h", overlap="wait", if_exists="replace", wait=True
    )

    assert (receipt.outcome, receipt.in_flight) == ("replaced", True)
    parked = "select count(*) from {ns}.schedules where id = %s and wake_us > due_us + 1e9"
    wait_until(lambda: running.sql(parked, id) == [(1,)])
    (tmp_path / "gate").touch()
    _, second = running.wait_for_starts(2, id)
    assert second.at >= running.journal.entries(id, "end")[0].at


def test_ticks_skipped_for_overlap_are_one_record_that_show_prints(running, id, tmp_path):
    running.client.schedule(
        "gated", {"gate": str(tmp_path / "gate")}, id=id, delay=0, every="200ms"
    )
    wait_until(lambda: any(s["ticks"] >= 3 for s in (running.show(id) or {}).get("skipped", [])))

    [skip] = running.cli_json("show", id)["skipped"]
    assert skip["reason"] == "overlap"
    assert "overlap" in running.cli("show", id).stdout.partition("skipped for")[2]
    assert len(running.journal.entries(id)) == 1
    (tmp_path / "gate").touch()
    running.wait_for_starts(3, id)


@pytest.mark.parametrize(("misfire", "count"), [("skip", 0), ("once", 1), ("all", 30)])
def test_a_series_that_is_ten_years_behind(running, id, misfire, count):
    """To a node, this is what a jump of the ledger's clock looks like."""
    until = int(time.time()) - 60
    running.client.schedule(
        "quick",
        id=id,
        at=until - 315_360_000,
        every=1,
        until=until,
        misfire=misfire,
        max_catch_up=30,
    )

    [skip] = running.wait_for_state(id, "succeeded")["skipped"]

    assert offsets(running.journal.entries(id), until) == list(range(1 - count, 1))
    assert (skip["reason"], skip["ticks"]) == ("misfire", 315_360_001 - count)


def test_a_mistyped_keyword_is_refused_with_the_nearest(running):
    with pytest.raises(Rejected, match="Did you mean `delay`"):
        running.client.schedule("quick", dealy=5)


def test_the_command_line(running, id):
    arguments = ["--cron", "0 9 * * MON-FRI", "--timezone", "Europe/Berlin", "--overlap", "wait"]
    assert running.cli_json("schedule", "quick", "--id", id, *arguments)["outcome"] == "scheduled"
    view = running.cli_json("show", id)
    assert view["repeat"]["overlap"] == "wait"
    assert running.cli_json("preview", *arguments[:4], "--count", "5") == view["next_ticks"]

    outcomes = [running.cli_json(op, id)["outcome"] for op in ("pause", "trigger", "resume")]
    assert outcomes == ["paused", "triggered", "resumed"]
    running.wait_for_starts(1, id)
    assert [row["id"] for row in running.cli_json("list")].count(id) == 1


def test_preview_needs_no_server(running):
    unset = {"DUELINE_AMQP_URL": "", "DUELINE_DATABASE_URL": ""}
    arguments = ["--cron", "30 1 * * *", "--timezone", "America/New_York", "--count", "2"]
    result = running.cli(
        "preview",
        *arguments,
        "--after",
        "2026-10-31T12:00Z",
        "--dst-fold",
        "both",
        "--json",
        **unset,
    )
    assert json.loads(result.stdout) == ["2026-11-01T05:30:00Z", "2026-11-01T06:30:00Z"]

    refused = running.cli("preview", "--cron", "0 12 31 4 *", **unset)
    assert (refused.returncode, "day of month" in refused.stderr) == (2, True)


def test_a_misleading_step_is_warned_of_on_the_command_line(running, tmp_path):
    cron, file = "0 0 1 */18 *", tmp_path / "commands.csv"
    file.write_text(f"id,activity,cron\nodd-step,quick,{cron}\n")
    scheduled = running.cli("schedule", "quick", "--id", "odd-step", "--cron", cron, "--json")
    warning = json.loads(scheduled.stdout)["warning"]

    assert "`every` with '18mo'" in warning
    others = running.cli("preview", "--cron", cron), running.cli("import", str(file))
    for result in (scheduled, *others):
        assert (result.returncode, result.stderr.count(warning)) == (0, 1)


def test_a_series_in_a_zone_that_this_machine_lacks_harms_only_itself(cluster):
    cluster.up(None).raw.ask({"id": "odd", "activity": "quick", "repeat": {"cron": "@yearly"}})
    unknown_zone = '"timezone":"X/Y","cron"'
    cluster.sql(
        "update {ns}.schedules set repeat = replace(repeat, %s, %s)", '"cron"', unknown_zone
    )

    assert cluster.raw.ask({"op": "reschedule", "id": "odd", "delay": 0})["code"] == "internal"
    assert cluster.raw.ask({"op": "cancel", "id": "odd"})["outcome"] == "cancelled"
