"""What the reader says of a real cluster, healthy or not."""

import time

import pytest

from dueline._base.settings import Settings
from dueline._views.filters import Filter
from tests.support.proxy import Proxy
from tests.support.status import status_reader
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def reader(running):
    with status_reader(running.settings) as reader:
        yield reader


def wait_for_why(reader, id, code):
    def why():
        return reader.schedule(id).why

    wait_until(lambda: (it := why()) and it.code == code, what=lambda: f"{code}: {why()}")
    return why().message


def test_a_healthy_cluster_has_no_warning_from_the_first_moment(running):
    with status_reader(running.settings) as fresh:
        until = time.monotonic() + 4  # silence begins to count after 3 s
        while time.monotonic() < until:
            assert fresh.warnings() == {}
            time.sleep(0.1)
    checked = running.cli("status", "--check")
    assert (checked.returncode, checked.stdout.splitlines()[-1]) == (0, "No warnings.")


def test_a_queue_without_a_runner_is_named_everywhere(running, reader):
    running.queues.add("lonely")
    running.client.schedule("quick", id="lonely", queue="lonely")
    assert "`lonely`, which has no runner" in wait_for_why(reader, "lonely", "no_runner")
    assert "--queue lonely" in wait_until(lambda: reader.warnings().get("no_runner"))
    wait_until(lambda: any(it.delay_s for it in reader.cluster()["queues"]))
    checked = running.cli("status", "--check")
    assert (checked.returncode, reader.warnings()["no_runner"] in checked.stdout) == (1, True)
    assert "which has no runner" in running.cli("show", "lonely").stdout
    without_broker = running.cli("show", "lonely", DUELINE_AMQP_URL="")
    assert "no outcome has been recorded" in without_broker.stdout


def test_it_tells_why_each_waits(running, reader):
    client = running.client
    client.schedule("flaky", 9, id="first", key="k", retry={"backoff": "1h"})
    client.schedule("quick", id="second", key="k")
    client.schedule("nobody_has_it", id="unknown")
    client.schedule("flaky", 9, id="series", every="1s", overlap="wait", retry={"backoff": "1h"})
    client.start("nowhere", id="task")
    client.pause_queue("held")
    client.schedule("quick", id="held", queue="held")

    assert "RuntimeError: attempt 1 failed" in wait_for_why(reader, "first", "retry")
    assert running.show("first")["runs"][0]["id"] in wait_for_why(reader, "second", "key")
    assert "`nobody_has_it`" in wait_for_why(reader, "unknown", "unknown_activity")
    assert "`nobody_has_it`" in wait_until(lambda: reader.warnings().get("unknown_activity"))
    assert "is retried at" in wait_for_why(reader, "series", "overlap")
    assert "`nowhere`" in wait_for_why(reader, "task", "unregistered_workflow")
    assert "`held`" in wait_for_why(reader, "held", "queue_paused")
    wait_until(lambda: any(it.parked and it.delay_s for it in reader.cluster()["queues"]))
    [run] = reader.schedule("series").schedule["runs"]
    assert "Traceback" in run["failures"][0]["error"]
    assert "attempt.py" not in run["failures"][0]["error"]  # it begins in the user's code


def test_an_action_on_a_filter_spares_a_newer_use_of_an_id(running, reader):
    client = running.client
    client.schedule("flaky", 1, id="reused", retry=1, tags=["old"])
    running.wait_for_state("reused", "failed")
    client.schedule("quick", id="reused", delay="1h", wait=True)
    assert reader.targets(Filter(tag="old"), "cancel") == []
    _, mark = reader.count_targets(Filter(prefix="reus"), "cancel")
    client.schedule("quick", id="reused-later", delay="1h", wait=True)
    assert reader.targets(Filter(prefix="reus"), "cancel", mark) == [
        {"op": "cancel", "id": "reused"}
    ]

    assert reader.targets(Filter(tag="old"), "retry") == []


def test_each_failed_run_of_a_series_is_retried_by_its_id(running, reader):
    running.client.schedule("flaky", 1, id="twice", every="200ms", times=2, retry=1)
    runs = running.wait_for_state("twice")["runs"]
    commands = reader.targets(Filter(id="twice", states=["failed"]), "retry")
    assert [it["run_id"] for it in commands] == [run["id"] for run in runs]


def test_rejections_are_paged_cut_short_and_found_by_id(running, reader):
    for number in range(3):
        running.raw.ask(f'{{"id": "bad-{number}", "activty": "x{"é" * 600}"}}'.encode())
    first = reader.rejected(None, 2)
    rest = reader.rejected(first["next"], 2)
    listed = first["rejections"] + rest["rejections"]
    assert ([it["id"] for it in listed], rest["next"]) == (["bad-2", "bad-1", "bad-0"], None)
    whole = reader.rejection(listed[0]["number"])
    assert (listed[0]["cut"], whole["cut"]) == (True, False)
    assert whole["body"].startswith(listed[0]["body"])
    assert "Did you mean `activity`?" in running.cli("show", "bad-1").stderr


def test_tasks_are_found_by_stage_and_shown_on_their_graph(running, reader):
    running.start("runner", "tests.apps.flows:app").wait_ready()
    running.client.start("review", id="paper")
    assert "`draft` for the signal `submit` or `withdraw`" in wait_for_why(
        reader, "paper", "signal"
    )
    assert reader.schedule("paper").graph.start == "draft"
    found = reader.search(Filter(workflow="review", stage="draft"))["schedules"]
    assert [it["id"] for it in found] == ["paper"]
    assert reader.count(Filter(workflow="review", stage="approved"))["count"] == 0
    assert reader.workflows().workflow("review").versions[0].live == 1


def test_with_nothing_running_it_says_what_to_start(cluster):
    codes = [it["code"] for it in cluster.cli_json("status")["warnings"]]
    assert codes == ["no_node", "no_recorder"]


@pytest.mark.parametrize("server", ["PostgreSQL", "RabbitMQ"])
def test_a_server_that_hangs_is_named_and_found_again(running, server):
    with Proxy(running.settings.amqp_urls[0]) as broker, Proxy(running.database_url) as ledger:
        proxy = ledger if server == "PostgreSQL" else broker
        with status_reader(Settings(running.settings.names, broker.url, ledger.url), 1.5) as reader:
            wait_until(lambda: (view := reader.overview())["nodes"] and not view["down"])
            sent = ledger.bytes_to_server
            time.sleep(1.2)
            assert ledger.bytes_to_server == sent

            proxy.black_hole()
            assert server in reader.overview()["down"]
            wait_until(lambda: list(reader.overview()["down"]) == [server])
            began = time.monotonic()
            view = reader.overview()
            assert time.monotonic() - began < 1.4
            assert view["warnings"][0].code == f"{server.lower()}_down"
            assert view["nodes" if server == "PostgreSQL" else "counts"]

            proxy.drop_connections()
            proxy.heal()
            wait_until(lambda: not reader.overview()["down"])


def test_status_works_with_one_server_down(running):
    with Proxy(running.database_url) as gone:
        pass
    checked = running.cli("status", "--check", DUELINE_DATABASE_URL=gone.url)
    assert checked.returncode == 1
    assert "Warning: Cannot reach PostgreSQL" in checked.stdout
    assert str(running.serve.pid) in checked.stdout
