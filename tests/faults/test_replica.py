"""PostgreSQL's primary dies, and its replica takes over."""

import contextlib

from tests.support.cluster import Cluster
from tests.support.load import Load
from tests.support.replica import replicated, sql
from tests.support.waiting import wait_until

WAITING_FOR_THE_REPLICA = "select pid from pg_stat_activity where wait_event = 'SyncRep'"


def test_promoting_a_synchronous_replica_loses_nothing(servers, tmp_path, crew):
    with (
        replicated(tmp_path) as (primary, replica, url),
        contextlib.closing(Cluster(servers.amqp_url, url, tmp_path)) as cluster,
    ):
        crew(cluster.migrate())
        with Load(cluster) as load:
            # The worst moment to die: the primary has commits that the replica never gets.
            replica.stop()
            try:
                wait_until(lambda: sql(primary, WAITING_FOR_THE_REPLICA), what="a waiting commit")
                sent = len(load.dues)
                wait_until(lambda: len(load.dues) > sent + 50, what="more accepted commands")
            finally:
                primary.kill()
                replica.start()
                replica.promote()
            load.wait(1)

        load.tally().assert_none_lost()
        assert all(role.running for role in cluster.roles)
        cluster.wait_for_fair_shares(cluster.nodes)
