"""The order of a key holds while processes die and shards move."""

import time
from collections import defaultdict


def test_keys_keep_their_order_through_failover_and_shard_changes(cluster):
    nodes = [cluster.start("node") for _ in range(3)]
    recorders = [cluster.start("recorder") for _ in range(2)]
    cluster.start("runner", "tests.apps.basic:app", "--threads", "32").wait_ready()
    cluster.wait_for_fair_shares(nodes)
    keys, each, due = 12, 60, time.time()
    cluster.client.schedule_many(
        {"id": f"{key}-{n}", "key": str(key), "at": due, "activity": "nap", "payload": 0.02}
        for n in range(each)
        for key in range(keys)
    )
    cluster.wait_for_starts(50)
    nodes[0].kill()
    cluster.wait_for_starts(200)
    next(each for each in recorders if "is active" in each.log).kill()
    assert cluster.cli("shards", "add", "5").returncode == 0
    nodes[1].stop()
    cluster.wait_for_counts(succeeded=keys * each, timeout=120)

    # A run may be repeated, but no copy of it may overlap another run of its key.
    events = defaultdict(list)
    for entry in cluster.journal.entries(event=None):
        key, n = map(int, entry.id.split("-"))
        events[key].append(n)
    assert len(events) == keys
    for order in events.values():
        assert order == sorted(order)
        assert set(order) == set(range(each))
