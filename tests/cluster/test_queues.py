"""Pausing and limiting a queue."""

import time

import pytest

from dueline._ledger.read import stats
from tests.support.waiting import wait_until

PLACES = "select parked, count(*) from {ns}.schedules where queue = %s group by 1"


def control(cluster, op, queue="default", **fields):
    return cluster.raw.ask({"op": f"{op}_queue", "queue": queue} | fields)["outcome"]


def test_a_pause_holds_what_was_there_what_comes_and_what_ticks(cluster):
    client = cluster.up().client
    client.schedule("quick", id="before", delay="4s", wait=True)
    client.schedule("quick", id="later", delay="1h", wait=True)
    assert cluster.cli("queue", "pause", "default").stdout == "paused: default\n"
    client.schedule("quick", id="after")
    client.schedule("quick", id="keyed", key="k")
    client.schedule("quick", id="ticks", every="100ms", times=1)
    wait_until(lambda: dict(cluster.sql(PLACES, "default")) == {"queue": 5, None: 1})
    cluster.serve.kill()
    cluster.up(app=None)
    client.schedule("quick", id="elsewhere", queue="other", at=cluster.show("before")["due_at"])
    cluster.queues.add("other")
    cluster.wait_for_state("elsewhere", "dispatched")
    assert cluster.journal.entries() == []
    assert cluster.show("after")["waits_for"] == "queue"
    [default, _] = cluster.cli_json("status")["queues"]
    assert (default["name"], default["paused"], default["rate"]) == ("default", True, None)

    assert cluster.cli_json("queue", "resume", "default")["outcome"] == "resumed"
    assert {start.id for start in cluster.wait_for_starts(4)} == {
        *("before", "after", "keyed", "ticks")
    }
    assert client.reschedule("later", delay=0).outcome == "rescheduled"
    cluster.wait_for_state("later", "succeeded")


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_limit_holds_across_the_cluster(cluster, nodes):
    count = 1000
    others = [cluster.start("node") for _ in range(nodes - 1)]
    cluster.up().wait_for_fair_shares([cluster.serve, *others])
    assert control(cluster, "limit", rate="100/s") == "limited"
    due = time.time() + 1
    cluster.client.schedule_many([{"activity": "quick", "at": due}] * count)
    starts = sorted(start.at - due for start in cluster.wait_for_starts(count))
    assert all(start >= n / 100 - 0.001 for n, start in enumerate(starts))
    assert starts[-1] < count / 100 + 3
    cluster.wait_for_counts(succeeded=count)


def test_a_new_limit_takes_effect_at_once_and_can_be_lifted(cluster):
    cluster.up()
    assert cluster.cli("queue", "limit", "default", "--rate", "1/h").returncode == 0
    cluster.client.schedule_many([{"activity": "quick", "id": str(n)} for n in range(2000)])
    assert [start.id for start in cluster.wait_for_starts(1)] == ["0"]
    control(cluster, "limit", rate=10)
    assert [start.id for start in cluster.wait_for_starts(4)[:4]] == ["0", "1", "2", "3"]
    assert cluster.cli("queue", "limit", "default", "--off").stdout == "unlimited: default\n"
    cluster.wait_for_counts(succeeded=2000)
    assert len(cluster.journal.entries()) == 2000


def test_a_backlog_is_parked_ahead_of_its_time_and_delays_no_other_queue(cluster):
    client, due = cluster.up().client, time.time() + 3600
    client.schedule_many([{"activity": "quick", "queue": "bulk", "at": due}] * 10_000, wait=True)
    assert control(cluster, "pause", "bulk") == "paused"
    client.schedule_many([{"activity": "quick", "queue": "bulk"}] * 30_000, wait=True)
    wait_until(lambda: dict(cluster.sql(PLACES, "bulk")) == {"queue": 40_000})
    client.schedule("quick", delay="200ms")
    [start] = cluster.wait_for_starts(1)
    assert start.at - start.due < 2


@pytest.mark.parametrize("rate", ["fast", "0/s", -1, "10/month", "1/1000d", "1/0s"])
def test_a_bad_rate_is_refused(running, rate):
    answer = running.raw.ask({"op": "limit_queue", "queue": "q", "rate": rate})
    assert (answer["code"], "`rate`" in answer["message"]) == ("invalid_field", True)


def test_runs_that_expire_in_a_backlog_use_none_of_the_rate(cluster):
    cluster.up()
    control(cluster, "limit", rate="20/s")
    first = time.time() + 0.5
    cluster.client.schedule_many(
        [{"activity": "quick", "at": first + n / 100, "expires": "1s"} for n in range(400)]
    )
    wait_until(lambda: set(cluster.counts()) == {"succeeded", "missed"}, timeout=15)
    # Spending the rate on the expired would stop the queue after some 25.
    assert 50 <= cluster.counts()["succeeded"] <= 101


def test_pauses_keep_the_order_of_due_times(cluster):
    cluster.up("tests.apps.basic:app", "--threads", "1")
    control(cluster, "pause")
    control(cluster, "limit", rate="50/s")
    ids, now = [str(n) for n in range(60)], time.time()
    cluster.client.schedule_many(
        [{"activity": "quick", "id": id, "at": now - 100 + int(id)} for id in reversed(ids)]
    )
    for count in (5, 15, 25):
        control(cluster, "resume")
        cluster.wait_for_starts(count)
        control(cluster, "pause")
    waiting = "select 1 from {ns}.schedules where state = 'scheduled' and parked is null"
    wait_until(lambda: not cluster.sql(waiting))
    control(cluster, "limit")
    control(cluster, "resume")
    order = [int(start.id) for start in cluster.wait_for_starts(60)]
    # One that was let through just before a pause can be passed by a few, but not by the backlog.
    assert max(abs(place - number) for place, number in enumerate(order)) <= 12


def test_runs_behind_a_limit_are_among_those_that_fall_due(cluster):
    cluster.up(app=None)
    control(cluster, "limit", rate="1/s")
    cluster.client.schedule_many([{"activity": "quick", "at": 4e9}] * 3, wait=True)
    assert cluster.ask_ledger(lambda it: stats.falling_due(it, [0, 10**15, 10**16], 9)) == [0, 3]
