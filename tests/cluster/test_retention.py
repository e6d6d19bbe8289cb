"""Old rows are pruned, and what is still needed is not."""

import time

from dueline._base.durations import DAY
from dueline._ledger.read import stats
from tests.support.waiting import sleep_until, wait_until

FLOWS = "tests.apps.flows:app"


def age(cluster, days):
    """Make all that has happened so far that much older."""
    columns = {"history": "ended_us", "rejections": "rejected_us", "tallies": "minute_us"}
    for table, column in (columns | {"receipts": "recorded_us", "skips": "last_us"}).items():
        cluster.sql(f"update {{ns}}.{table} set {column} = {column} - %s", days * DAY)


def rows(cluster, *tables):
    return [cluster.sql(f"select count(*) from {{ns}}.{table}")[0][0] for table in tables]


def let_pass(cluster, days):
    """A new recorder begins a new pass, and this one prunes without waiting for a write."""
    cluster.serve.stop()
    age(cluster, days)
    cluster.serve = cluster.start("recorder", DUELINE_RECONCILE="100ms").wait_ready()


def test_history_lasts_7_days_and_failures_30(cluster):
    client = cluster.up().client
    client.schedule_many([{"activity": "quick"}] * 2500)
    client.schedule("flaky", 1, id="mended", retry={"backoff": 0})
    client.schedule("flaky", 9, id="failed", retry=1)
    client.schedule("flaky", 9, id="reused", retry=1)
    client.schedule("quick", id="waiting", delay="1h")
    client.schedule("quick", id="skipping", at=time.time() - 5400, every="1h", misfire="skip")
    cluster.raw.ask({"op": "nonsense"})
    cluster.wait_for_state("reused", "failed")
    client.schedule("quick", id="reused")
    cluster.wait_for_counts(succeeded=2502, failed=2, scheduled=2)
    wait_until(lambda: rows(cluster, "skips") == [1])
    client.cancel("skipping")

    let_pass(cluster, 6)
    wait_until(lambda: rows(cluster, "receipts") == [0])
    assert cluster.counts()["succeeded"] == 2502
    assert rows(cluster, "rejections", "failures", "skips") == [1, 3, 1]

    let_pass(cluster, 2)
    cluster.wait_for_counts(scheduled=1, failed=2, succeeded=1)
    assert rows(cluster, "rejections", "failures", "skips", "tallies") == [0, 2, 0, 0]
    assert client.retry("reused").outcome == "not_found"

    let_pass(cluster, 23)
    wait_until(lambda: "failed" not in cluster.counts())
    let_pass(cluster, 0)
    cluster.wait_for_counts(scheduled=1)
    assert rows(cluster, "failures") == [0]


def test_a_task_keeps_its_history_until_it_has_ended(cluster):
    client = cluster.up(FLOWS, DUELINE_KEEP="500ms", DUELINE_RECONCILE="200ms").client
    for id in ("live", "ends"):
        client.start("review", id=id)
        client.signal(id, "submit")
    client.signal("ends", "approve")
    wait_until(lambda: len(cluster.journal.entries("ends")) == 3)
    wait_until(lambda: rows(cluster, "tasks", "steps", "history") == [1, 2, 1])
    task = cluster.show("live")
    assert ([step["to"] for step in task["history"]], task["runs"][0]["state"]) == (
        ["draft", "submitted"],
        "succeeded",
    )


def test_the_tables_level_off_under_a_steady_load_with_no_reconcile(cluster):
    cluster.up(DUELINE_KEEP="1s", DUELINE_RECONCILE="0")
    first, sizes = time.time() + 0.5, []
    cluster.client.schedule_many(
        [{"activity": "quick", "at": first + n / 300} for n in range(3000)]
    )
    for second in range(1, 11):
        sleep_until(first + second)
        sizes += rows(cluster, "history")
    cluster.wait_for_starts(3000)
    assert 0 < max(sizes) < 1800


def test_runs_are_tallied_by_the_minute(cluster):
    client = cluster.up().client
    client.schedule_many([{"activity": "quick"}] * 20)
    client.schedule("flaky", 9, retry={"attempts": 2, "backoff": 0})
    client.schedule("quick", at=time.time() - 60, expires="1s")

    def totals():
        minutes = cluster.ask_ledger(lambda ledger: stats.tallies_since(ledger, 0)).values()
        each = [(it.succeeded, it.failed, it.missed, sum(it.late.values())) for it in minutes]
        return [sum(column) for column in zip(*each, strict=True)]

    wait_until(lambda: totals() == [20, 1, 1, 21], what=totals)
