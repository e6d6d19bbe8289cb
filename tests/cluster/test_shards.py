"""Shards are added and retired under load, and namespaces keep to themselves."""

import contextlib

from dueline._ledger.dispatch import resharding
from tests.support.cluster import Cluster
from tests.support.load import Load
from tests.support.waiting import wait_until


def slots_by_shard(cluster):
    return dict(cluster.sql("select shard, count(*) from {ns}.slots group by shard"))


def test_shards_are_added_and_retired_under_load(cluster):
    cluster.up(DUELINE_SHARD_GRACE="2s")
    nodes = [cluster.serve, cluster.start("node", DUELINE_SHARD_GRACE="2s")]
    cluster.wait_for_fair_shares(nodes)
    with Load(cluster, rate=200, delay=1) as load:
        assert "16, 17, 18" in cluster.cli("shards", "add", "3").stdout
        wait_until(lambda: set(slots_by_shard(cluster).values()) == {53, 54})
        cluster.wait_for_fair_shares(nodes)
        for shard in ("0", "17"):
            assert cluster.cli("shards", "retire", shard).returncode == 0
        wait_until(lambda: set(slots_by_shard(cluster).values()) == {60, 61})
        wait_until(lambda: cluster.sql("select count(*) from {ns}.shards") == [(17,)])
        cluster.wait_for_fair_shares(nodes)
        load.wait(1)
        listed = cluster.cli_json("shards", "list")

    assert load.tally().assert_exactly_once().latest < 2
    assert [shard["shard"] for shard in listed] == [*range(1, 17), 18]
    assert all(s["owner"] and s["last_dispatch"] and s["state"] == "active" for s in listed)
    assert sum(shard["backlog"] for shard in listed) > 0


def test_a_retired_shard_passes_on_what_it_holds_and_the_last_cannot_be_retired(cluster):
    recorder = cluster.start("recorder")
    cluster.client.schedule_many([{"activity": "quick"}] * 100, wait=True)

    async def retire_all_but_one(ledger):
        for shard in range(1, 16):
            await resharding.retire(ledger, shard)

    cluster.ask_ledger(retire_all_but_one)

    listed = cluster.cli_json("shards", "list")
    assert [(s["state"], s["backlog"]) for s in listed] == [
        ("no owner", 100),
        *[("retired", 0)] * 15,
    ]
    for arguments, cause in (
        (("retire", "0"), "the last one"),
        (("retire", "99"), "no shard 99"),
        (("add", "1000"), "at most 256"),
    ):
        result = cluster.cli("shards", *arguments)
        assert result.returncode == 1
        assert cause in result.stderr
    recorder.stop()
    cluster.up().wait_for_counts(succeeded=100)
    assert cluster.sql("select count(*) from {ns}.shards") == [(16,)], "the grace time was cut"


def test_namespaces_share_servers_without_disturbing_each_other(cluster, servers, tmp_path):
    other = Cluster(servers.amqp_url, servers.database_url, tmp_path / "other")
    with contextlib.closing(other):
        for each in (cluster, other.migrate()):
            each.up().client.schedule("record", each.namespace, id="same", delay="1h", wait=True)
            each.wait_for_fair_shares([each.serve])

        assert other.client.cancel("same").outcome == "cancelled"
        other.serve.kill()
        assert cluster.client.reschedule("same", delay=0).outcome == "rescheduled"

        assert [start.payload for start in cluster.wait_for_starts(1)] == [cluster.namespace]
        assert not other.journal.entries()
        assert [node["pid"] for node in cluster.cli_json("status")["nodes"]] == [cluster.serve.pid]
