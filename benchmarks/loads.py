"""The loads. Each gets a new cluster with default settings, and checks that all ran once."""

import json
import time
from collections import Counter
from itertools import pairwise

from tests.support.waiting import sleep_until


def steady(cluster):
    """200 runs a second for 15 s, all scheduled beforehand."""
    first, count = time.time() + 2, 3000
    cluster.client.schedule_many(
        {"id": str(n), "at": first + n / 200, "activity": "tick"} for n in range(count)
    )
    sleep_until(first + count / 200 + 0.2)
    return _spread("200 a second", _lateness(cluster, count))


def arriving(cluster):
    """The same, but each is scheduled by a call of its own, a second before it is due."""
    began, count = time.time(), 3000
    for number in range(count):
        sleep_until(began + number / 200)
        cluster.client.schedule("tick", id=str(number), delay="1s")
    sleep_until(time.time() + 1.2)
    return _spread("arriving singly", _lateness(cluster, count))


def burst(cluster):
    """10,000 runs due at the same instant, of an activity that has never run before."""
    began, count = time.time(), 10_000
    commands = [{"id": str(number), "at": began + 3, "activity": "tick"} for number in range(count)]
    cluster.client.schedule_many(commands)
    cluster.client.get("0")  # commands apply in order, so this answer follows all their commits
    recorded = time.time()
    sleep_until(began + 5)  # asking the ledger any sooner would take a core from the burst
    return {
        "10,000 at once: last start (s)": _lateness(cluster, count)[-1],
        "schedule_many: committed a second": count / (recorded - began),
    }


def steps(cluster):
    """One task takes 300 steps, each with no delay."""
    cluster.client.start("chain", 300, id="task")
    sleep_until(time.time() + 6)
    cluster.wait_for_counts(succeeded=1)
    times = [at for _, at in _starts(cluster)]
    assert len(times) == 301, "lost or repeated"
    gaps = sorted(later - earlier for earlier, later in pairwise(times))
    return {"workflow: step to step p50 (ms)": gaps[len(gaps) // 2] * 1000}


def _starts(cluster):
    cluster.runner.stop()
    files = cluster.folder.glob("starts-*.json")
    return [start for file in files for start in json.loads(file.read_text())]


def _spread(load, late):
    return {
        f"{load}: late p50 (ms)": late[len(late) // 2] * 1000,
        f"{load}: late p99 (ms)": late[len(late) * 99 // 100] * 1000,
    }


def _lateness(cluster, count):
    cluster.wait_for_counts(succeeded=count)
    starts = _starts(cluster)
    assert Counter(id for id, _ in starts) == Counter(map(str, range(count))), "lost or repeated"
    late = sorted(late for _, late in starts)
    assert late[0] >= 0, "early"
    return late


LOADS = {"steady": steady, "arriving": arriving, "burst": burst, "steps": steps}
