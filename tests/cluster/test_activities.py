"""What an activity is given, and what becomes of its run. One runner serves every test."""

import contextlib
import itertools
import signal
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from dueline._base import limits
from tests.apps import varied
from tests.support.cluster import Cluster

ORDER = varied.Order(
    uuid.UUID(int=7), datetime(2030, 1, 2, 3, 4, tzinfo=UTC), [varied.Line(Decimal("1.10"))]
)


@pytest.fixture(scope="module")
def running(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("activities")
    with contextlib.closing(Cluster(servers.amqp_url, servers.database_url, folder)) as cluster:
        cluster.queues.add("mail")
        yield cluster.migrate().up("tests.apps.varied:app")
        assert len({start.pid for start in cluster.journal.entries()}) == 1, "a worker was lost"


def finish(cluster, activity, payload=None, **options):
    """The schedule's id, and its run once that has ended."""
    id = cluster.client.schedule(activity, payload, **options).id
    return id, cluster.wait_for_state(id)["runs"][0]


def errors_told(cluster, id):
    return [(told.attempt, told.error) for told in cluster.journal.entries(id, "on_error")]


@pytest.mark.parametrize("activity", [varied.plain, varied.awaited], ids=repr)
def test_around_wraps_an_attempt_on_its_own_thread(running, activity):
    id, run = finish(running, activity)

    entries = [entry for entry in running.journal.entries(id, None) if entry.event != "end"]
    assert (run["state"], run["attempts"]) == ("succeeded", 1)
    assert [entry.event for entry in entries] == ["before", "start", "after"]
    assert len({entry.thread for entry in entries}) == 1


def test_async_activities_share_the_loop_of_on_start(running):
    id, _ = finish(running, varied.awaited)

    plain, awaited = running.journal.entries(event="on_start")
    assert (plain.kind, awaited.kind) == ("plain", "async")
    assert running.journal.entries(id)[0].loop == awaited.loop


@pytest.mark.parametrize(
    ("activity", "payload"),
    [
        ("takes_dataclass", ORDER),
        ("takes_struct", varied.Parcel(ORDER)),
        ("takes_models", [varied.Invoice(number=ORDER.id, total=Decimal("2.50"))]),
    ],
)
def test_a_payload_arrives_as_its_annotation(running, activity, payload):
    id, _ = finish(running, activity, payload)

    assert [start.payload for start in running.journal.entries(id)] == [repr(payload)]


@pytest.mark.parametrize(
    ("activity", "payload", "field"),
    [
        ("takes_dataclass", {"lines": [{"price": "free"}]}, "payload.lines[0].price"),
        ("takes_struct", {"note": "fragile"}, "`order`"),
        ("takes_models", [{"number": str(ORDER.id), "total": "free"}], "total"),
    ],
)
def test_a_misfit_payload_fails_at_once_naming_the_field(running, activity, payload, field):
    id, run = finish(running, activity, payload)

    assert (run["state"], run["attempts"]) == ("failed", 1)
    assert field in run["error"]
    assert not running.journal.entries(id)
    assert errors_told(running, id) == [(1, "Fail")]


@pytest.mark.parametrize("activity", ["raises", "raises_async"])
def test_retries_back_off_and_the_failed_run_keeps_its_traceback(running, activity):
    id, run = finish(running, activity, "ordinary", retry={"attempts": 3, "backoff": "200ms"})

    starts = running.journal.entries(id)
    gaps = [later.at - earlier.at for earlier, later in itertools.pairwise(starts)]
    assert [(start.attempt, start.last) for start in starts] == [(1, False), (2, False), (3, True)]
    assert {(start.run_id, start.due) for start in starts} == {(run["id"], starts[0].due)}
    assert gaps[0] >= 0.2
    assert gaps[1] >= 0.4
    assert run["state"] == "failed"
    assert run["error"].startswith("Traceback")
    assert "varied.py" in run["error"]
    assert run["error"].strip().endswith("ValueError: it broke")
    assert errors_told(running, id) == [(n, "ValueError") for n in (1, 2, 3)]


def test_retry_comes_from_the_command_then_the_decorator_then_the_default(running):
    schedule = running.client.schedule
    as_json = running.raw.ask({"activity": "decorated", "payload": "ordinary"})
    expected = {
        schedule(varied.app.activities["decorated"], "ordinary").id: 3,
        schedule("decorated", "ordinary").id: 3,
        as_json["id"]: 3,
        schedule("decorated", "ordinary", retry=2).id: 2,
        schedule("raises", "ordinary", retry={"backoff": "1ms", "max_backoff": "1ms"}).id: 10,
    }

    assert {id: running.wait_for_state(id, "failed")["attempts"] for id in expected} == expected


def test_fail_gives_up_without_retries(running):
    _, run = finish(running, "raises", "fail")

    assert (run["state"], run["attempts"]) == ("failed", 1)
    assert "no such user" in run["error"]


def test_retry_after_chooses_the_next_time(running):
    id, run = finish(running, "raises", "later", retry={"attempts": 2, "backoff": "1h"})

    first, second = running.journal.entries(id)
    assert second.at - first.at >= 0.7
    assert run["state"] == "failed"


@pytest.mark.parametrize("activity", ["raises", "raises_in_a_task"])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        ("nul", r"a\x00b"),
        ("surrogate", r"a\ud800b"),
        ("huge", "the end"),
        ("unprintable", "Unprintable"),
        ("mapped", "Mapped"),
        ("exit", "SystemExit: 3"),
        ("interrupt", "KeyboardInterrupt"),
        ("cancelled", "CancelledError"),
    ],
)
def test_an_awkward_error_is_just_a_failed_attempt(running, activity, error, text):
    _, run = finish(running, activity, error, retry=1)

    assert (run["state"], run["attempts"], run["interruptions"]) == ("failed", 1, 0)
    assert text in run["error"]
    assert "varied.py" in run["error"]
    assert len(run["error"]) <= limits.ERROR_CHARACTERS


def test_a_failing_around_hook_fails_the_attempt(running):
    id, run = finish(running, "plain", tags=["break-around"], retry=1)

    assert "LookupError: this hook is broken" in run["error"]
    assert not running.journal.entries(id)


@pytest.mark.parametrize("activity", ["raises", "raises_async"])
def test_a_failing_on_error_hook_hides_neither_the_error_nor_the_next_hook(running, activity):
    id, run = finish(running, activity, "ordinary", tags=["break-on-error"], retry=1)

    assert run["error"].strip().endswith("ValueError: it broke")
    assert errors_told(running, id) == [(1, "ValueError")]
    assert f"an on_error hook failed for run {run['id']}" in running.runner.log


def test_many_async_on_error_hooks_at_once_may_use_threads(running):
    command = {"activity": "awaited", "payload": 60, "timeout": "200ms", "retry": 1}
    for receipt in running.client.schedule_many([command] * 16):
        running.wait_for_state(receipt.id, "failed")
        assert errors_told(running, receipt.id) == [(1, "TimeoutError")]


def test_an_async_activity_is_cancelled_at_its_timeout(running):
    id, run = finish(running, "awaited", 60, timeout="200ms", retry=varied.SOON)

    assert (run["state"], run["attempts"]) == ("failed", 3)
    assert "timeout of 200ms" in run["error"]
    assert "varied.py" in run["error"]
    assert errors_told(running, id) == [(n, "TimeoutError") for n in (1, 2, 3)]


def test_a_plain_activity_that_overruns_is_retried_only_after_it_returns(running):
    id, run = finish(running, "brief", 0.4, retry={"attempts": 2, "backoff": "1ms"})

    events = [entry.event for entry in running.journal.entries(id, None)]
    assert events == ["before", "start", "end", "after", "on_error"] * 2
    assert "timeout of 200ms" in run["error"]


def test_the_timeout_of_the_command_wins_over_the_decorator(running):
    assert finish(running, "brief", 0.4, timeout="1m")[1]["state"] == "succeeded"


def test_a_runner_takes_every_queue_of_its_app(running):
    view = running.wait_for_state(running.client.schedule(varied.mail).id)

    assert (view["state"], view["queue"]) == ("succeeded", "mail")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_activity_can_start_and_terminate_processes(running, method):
    id, run = finish(running, "uses_processes", method, retry=1)

    assert run["error"] is None
    [start] = running.journal.entries(id)
    assert (start.result, start.codes) == (7, [-signal.SIGTERM] * 2)
