"""Nodes join, stop, die, freeze, are cut off and have wrong clocks."""

import sys
import time

import pytest

from dueline._model.schedule import slot_of
from tests.support.clock import FakeClock
from tests.support.cluster import APP
from tests.support.load import Load
from tests.support.proxy import Proxy


def test_clean_joins_and_stops_lose_nothing_repeat_nothing_and_delay_little(cluster, crew):
    nodes, runners = crew(cluster, nodes=1).nodes, cluster.runners
    with Load(cluster, activity="nap", payload=0.02) as load:
        for _ in range(2):
            before = cluster.shards_by_owner()
            nodes.append(cluster.start("node").wait_ready())
            cluster.wait_for_fair_shares(nodes)
            after = cluster.shards_by_owner()
            assert all(after[owner] < shards for owner, shards in before.items()), "needless moves"
            runners.append(cluster.start("runner", APP).wait_ready())
            load.wait(0.5)
        for _ in range(2):
            nodes.pop(0).stop()
            cluster.wait_for_fair_shares(nodes)
            runners.pop(0).stop()
            load.wait(0.5)

    assert load.tally().assert_exactly_once().latest < 1
    logs = "".join(role.log for role in cluster.roles)
    assert "over the fair share" in logs
    assert "this node is stopping" in logs
    assert "ALERT" not in logs


def test_a_killed_nodes_shards_fire_again_within_three_seconds(cluster, crew):
    victim, *others = crew(cluster, nodes=3).nodes
    with Load(cluster) as load:
        victim.kill()
        cluster.wait_for_fair_shares(others)
        load.wait(1)

    assert load.tally().assert_none_lost().latest < 3
    assert all("fell silent" in node.log for node in others)


def test_a_frozen_node_is_replaced_and_rejoins_when_it_thaws(cluster, crew):
    victim, other = crew(cluster).nodes
    with Load(cluster) as load:
        victim.freeze()
        load.wait(10)
        cluster.wait_for_fair_shares([other])
        victim.thaw()
        cluster.wait_for_fair_shares([victim, other])
        load.wait(1)

    # What it had claimed when it froze is sent again by the other, so nothing waits for the thaw.
    assert load.tally().assert_none_lost().latest < 3
    assert "fell silent" not in victim.log


@pytest.mark.parametrize("server", ["DUELINE_DATABASE_URL", "DUELINE_AMQP_URL"])
def test_a_node_cut_off_from_one_server_loses_its_shards_and_rejoins(cluster, crew, server):
    [other] = crew(cluster, nodes=1).nodes
    with Proxy(cluster.environment()[server]) as proxy:
        victim = cluster.start("node", **{server: proxy.url}).wait_ready()
        cluster.wait_for_fair_shares([victim, other])
        with Load(cluster) as load:
            proxy.black_hole()
            cluster.wait_for_fair_shares([other])
            load.wait(3)
            proxy.heal()
            cluster.wait_for_fair_shares([victim, other])
            load.wait(1)

        assert load.tally().assert_none_lost().latest < 7
        assert "fell silent" not in victim.log


def test_a_node_with_a_wrong_or_jumping_clock_is_neither_early_nor_stuck(cluster, crew, tmp_path):
    clock = FakeClock(tmp_path, "+120")
    node = crew(cluster, nodes=0).start("node", **clock.environment).wait_ready()
    logged_at = time.mktime(time.strptime(node.log[:19], "%Y-%m-%d %H:%M:%S"))
    assert logged_at > time.time() + 60, "the clock is not faked"
    with Load(cluster, rate=50) as load:
        for text in ("-120", "+120", "+0"):
            clock.set(text)
            load.wait(2)

    assert load.tally().assert_exactly_once().latest < 3


def test_a_node_that_hears_nothing_gives_up_its_shards(cluster, crew):
    [other] = crew(cluster, nodes=1).nodes
    with Proxy(cluster.amqp_url) as proxy:
        victim = cluster.start("node", DUELINE_AMQP_URL=proxy.url).wait_ready()
        cluster.wait_for_fair_shares([victim, other])
        with Load(cluster) as load:
            proxy.deafen(b"dueline node in")
            cluster.wait_for_fair_shares([other])
            load.wait(0.5)

        assert load.tally().assert_none_lost().latest < 7


def test_a_node_that_fails_at_every_dispatch_gives_up_its_shards(cluster, crew):
    [other] = crew(cluster, nodes=1).nodes
    cluster.program = [sys.executable, "-m", "tests.chaos.broken_guards", "publishing"]
    victim = cluster.start("node").wait_ready()
    cluster.wait_for_fair_shares([victim, other])
    with Load(cluster) as load:
        cluster.wait_for_fair_shares([other])
        victim.kill()

    assert load.tally().assert_none_lost().latest < 7


def test_one_unconfirmed_message_holds_up_only_its_own_shards_hand_over(cluster, crew):
    crew(cluster, nodes=0)
    with Proxy(cluster.amqp_url) as proxy:
        first = cluster.start("node", DUELINE_AMQP_URL=proxy.url).wait_ready()
        queue, _ = cluster.raw.listen()
        id = next(str(n) for n in range(1000) if slot_of(str(n)) % 16 == 15)
        with Load(cluster) as load:
            proxy.mute(b"dueline node messages")
            cluster.client.send_later("", queue, id=id)
            cluster.wait_for_state(id, "dispatched")
            cluster.start("node")
            first.wait_for_log("released shards [8, 9, 10, 11, 12, 13, 14]")
            load.wait(2)

        assert load.tally().assert_exactly_once().latest < 2


def test_nodes_with_different_take_over_times_leave_each_other_alone(cluster, crew):
    [quick] = crew(cluster, nodes=1).nodes
    slow = cluster.start("node", "--heartbeat", "3s", "--takeover", "12s")
    cluster.wait_for_fair_shares([quick, slow])
    with Load(cluster, rate=20) as load:
        load.wait(4)

    load.tally().assert_exactly_once()
    assert "fell silent" not in quick.log
