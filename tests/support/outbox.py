"""Submit commands in SQL, and see what became of them."""

import json

from tests.support.waiting import wait_until


def later(id, **fields):
    return {"id": id, "activity": "quick", "delay": "1d"} | fields


def submit(cluster, *commands):
    """In one transaction, a row each."""
    cluster.sql(
        "select count({ns}.submit(command)) from json_array_elements(%s) command",
        json.dumps(commands),
    )


def waiting(cluster):
    return cluster.sql("select count(*) from {ns}.outbox")[0][0]


def recorded(cluster, prefix=""):
    """The ids of the live schedules, in the order in which they were made."""
    rows = cluster.sql(
        "select id from {ns}.schedules where starts_with(id, %s) order by serial", prefix
    )
    return [id for (id,) in rows]


def settle(cluster):
    """Return once all that was committed or queued has been recorded."""
    wait_until(lambda: not waiting(cluster), 90, lambda: f"{waiting(cluster)} rows to be relayed")
    assert cluster.client.cancel("no-such-id").outcome == "not_found"
