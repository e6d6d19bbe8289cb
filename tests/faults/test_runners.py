"""Runners die, activities kill them, and runs outlast the broker's patience."""

import contextlib
import signal
import time

from dueline_services.local import RabbitMQ, install
from tests.support.cluster import APP, Cluster
from tests.support.load import Load, tally
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


def test_a_killed_runners_runs_finish_elsewhere_under_the_same_run_ids(cluster, crew):
    victim, _ = crew(cluster, nodes=1, runners=2).runners
    with Load(cluster, rate=60, activity="nap", payload=0.3) as load:
        victim.kill()
        load.wait(2)

    assert load.tally().assert_none_lost().repeated, "nothing was interrupted"
    assert cluster.sql("select distinct attempts from {ns}.history") == [(1,)]


def test_an_activity_that_kills_its_process_fails_and_its_neighbours_succeed(cluster, crew):
    crew(cluster, nodes=1)
    due = round(time.time() + 1, 6)
    cluster.client.schedule_many(
        {"id": str(n), "at": due, "activity": "maybe_die", "payload": n == 500, "retry": 1}
        for n in range(1000)
    )

    cluster.wait_for_counts(succeeded=999, failed=1)
    tally(cluster, {str(n): due for n in range(1000) if n != 500}).assert_none_lost()
    assert "exited with code 3" in cluster.show("500")["runs"][0]["error"]
    assert cluster.runners[0].running


def test_a_run_that_outlasts_the_consumer_timeout_runs_once(servers, crew, tmp_path):
    broker = RabbitMQ(
        install(),
        tmp_path / "rabbitmq",
        settings={"consumer_timeout": "4000"},
        advanced={"channel_tick_interval": "300"},
    )
    with contextlib.ExitStack() as stack:
        stack.callback(broker.kill)
        broker.start()
        cluster = Cluster(broker.url, servers.database_url, tmp_path / "cluster")
        stack.callback(cluster.close)
        [runner] = crew(cluster.migrate(), nodes=1, DUELINE_LEASE="2s").runners
        cluster.client.schedule("nap", 10, id="long")
        control = (
            cluster.raw.connection.channel()
        )  # holds a message, to show that the timeout bites
        control.queue_declare("held", durable=True, arguments={"x-queue-type": "quorum"})
        control.basic_consume("held", lambda *_: None)
        cluster.raw.publish(b"", exchange="", routing_key="held")
        with Load(cluster, rate=20) as load:
            cluster.wait_for_state("long", "succeeded")

        assert load.tally().assert_exactly_once().latest < 2
        assert len(cluster.journal.entries("long")) == 1
        assert runner.log.count("runner ready") == 1
        assert control.is_closed


def test_a_lease_lapses_when_its_runner_dies_but_not_while_the_recorder_is_away(
    cluster, crew, tmp_path
):
    [victim] = crew(cluster, nodes=1, DUELINE_LEASE="1s").runners
    cluster.client.schedule("gated", {"gate": str(tmp_path / "gate")}, id="long", retry=1)
    wait_until(lambda: cluster.sql("select leased from {ns}.schedules") == [(True,)])

    cluster.recorders[0].stop()
    wait_until(
        lambda: cluster.sql("select wake_us from {ns}.schedules") == [(None,)], what="a lapse"
    )
    cluster.start("recorder")
    renewed = "select leased, dispatch, interruptions from {ns}.schedules where epoch is null"
    wait_until(lambda: cluster.sql(renewed) == [(True, 1, 0)], what=lambda: cluster.sql(renewed))

    victim.kill()
    cluster.start("runner", APP)
    first, second = cluster.wait_for_starts(2, "long")
    (tmp_path / "gate").touch()
    cluster.wait_for_state("long", "succeeded")
    assert (second.run_id, second.attempt) == (first.run_id, 1)


def test_long_runs_do_not_make_a_runner_hoard_work(cluster, crew, tmp_path):
    crew(cluster, nodes=1, runners=0)
    cluster.start("runner", APP, "--threads", "2", DUELINE_LEASE="1s").wait_ready()
    for id in "ab":
        cluster.client.schedule("gated", {"gate": str(tmp_path / "gate")}, id=id)
    wait_until(lambda: cluster.sql("select leased from {ns}.schedules") == [(True,), (True,)])
    work = cluster.settings.names.work("default")
    wait_until(
        lambda: not cluster.raw.channel.queue_declare(work, passive=True).method.consumer_count
    )

    cluster.client.schedule("quick", id="waits")
    (tmp_path / "gate").touch()

    cluster.wait_for_counts(succeeded=3)
    assert len(cluster.journal.entries()) == 3


def test_a_draining_runner_that_loses_its_connection_still_reports(cluster, crew, tmp_path):
    crew(cluster, nodes=1, runners=0)
    with Proxy(cluster.amqp_url) as proxy:
        runner = cluster.start("runner", APP, DUELINE_AMQP_URL=proxy.url)
        cluster.client.schedule("gated", {"gate": str(tmp_path / "gate")}, id="a")
        cluster.wait_for_starts(1)
        runner.signal(signal.SIGTERM)
        runner.wait_for_log("draining")

        proxy.drop_connections()
        runner.wait_for_log("is waiting to try again")
        (tmp_path / "gate").touch()

        assert runner.process.wait(30) == 0
    cluster.wait_for_state("a", "succeeded")
