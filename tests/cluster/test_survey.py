"""What the board says of a real cluster, healthy or not."""

import time

import pytest

from dueline.settings import Settings
from dueline_services.survey.board import Filter
from tests.support.board import watching
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def board(running):
    with watching(running.settings) as board:
        yield board


def wait_for_why(board, id, code):
    def why():
        return board.schedule(id)["why"] or {}

    wait_until(lambda: why().get("code") == code, what=lambda: f"{code}: {why()}")
    return why()["message"]


def test_a_healthy_cluster_has_no_warning_from_the_first_moment(running):
    with watching(running.settings) as fresh:
        until = time.monotonic() + 4  # silence begins to count after 3 s
        while time.monotonic() < until:
            assert fresh.warnings() == {}
            time.sleep(0.1)
    checked = running.cli("status", "--check")
    assert (checked.returncode, checked.stdout.splitlines()[-1]) == (0, "No warnings.")


def test_a_queue_without_a_runner_is_named_everywhere(running, board):
    running.queues.add("lonely")
    running.client.schedule("quick", id="lonely", queue="lonely")
    assert "`lonely`, which has no runner" in wait_for_why(board, "lonely", "no_runner")
    assert "--queue lonely" in wait_until(lambda: board.warnings().get("no_runner"))
    wait_until(lambda: any(it["delay_s"] for it in board.cluster()["queues"]))
    checked = running.cli("status", "--check")
    assert (checked.returncode, board.warnings()["no_runner"] in checked.stdout) == (1, True)
    assert "which has no runner" in running.cli("show", "lonely").stdout
    without_broker = running.cli("show", "lonely", DUELINE_AMQP_URL="")
    assert "no outcome has been recorded" in without_broker.stdout


def test_it_tells_why_each_waits(running, board):
    client = running.client
    client.schedule("flaky", 9, id="first", key="k", retry={"backoff": "1h"})
    client.schedule("quick", id="second", key="k")
    client.schedule("nobody_has_it", id="unknown")
    client.schedule("flaky", 9, id="series", every="1s", overlap="wait", retry={"backoff": "1h"})
    client.start("nowhere", id="task")
    client.pause_queue("held")
    client.schedule("quick", id="held", queue="held")

    assert "RuntimeError: attempt 1 failed" in wait_for_why(board, "first", "retry")
    assert running.show("first")["runs"][0]["id"] in wait_for_why(board, "second", "key")
    assert "`nobody_has_it`" in wait_for_why(board, "unknown", "unknown_activity")
    assert "`nobody_has_it`" in wait_until(lambda: board.warnings().get("unknown_activity"))
    assert "is retried at" in wait_for_why(board, "series", "overlap")
    assert "`nowhere`" in wait_for_why(board, "task", "unregistered_workflow")
    assert "`held`" in wait_for_why(board, "held", "queue_paused")
    wait_until(lambda: any(it["parked"] and it["delay_s"] for it in board.cluster()["queues"]))
    [run] = board.schedule("series")["schedule"]["runs"]
    assert "Traceback" in run["failures"][0]["error"]
    assert "attempt.py" not in run["failures"][0]["error"]  # it begins in the user's code


def test_an_action_on_a_filter_spares_a_newer_use_of_an_id(running, board):
    client = running.client
    client.schedule("flaky", 1, id="reused", retry=1, tags=["old"])
    running.wait_for_state("reused", "failed")
    client.schedule("quick", id="reused", delay="1h", wait=True)
    assert board.targets(Filter(tag="old"), "cancel") == []
    mark = board.count_targets(Filter(prefix="reus"), "cancel")["mark"]
    client.schedule("quick", id="reused-later", delay="1h", wait=True)
    assert board.targets(Filter(prefix="reus"), "cancel", mark) == [
        {"op": "cancel", "id": "reused"}
    ]

    assert board.targets(Filter(tag="old"), "retry") == []


def test_each_failed_run_of_a_series_is_retried_by_its_id(running, board):
    running.client.schedule("flaky", 1, id="twice", every="200ms", times=2, retry=1)
    runs = running.wait_for_state("twice")["runs"]
    commands = board.targets(Filter(id="twice", states=["failed"]), "retry")
    assert [it["run_id"] for it in commands] == [run["id"] for run in runs]


def test_rejections_are_paged_cut_short_and_found_by_id(running, board):
    for number in range(3):
        running.raw.ask(f'{{"id": "bad-{number}", "activty": "x{"é" * 600}"}}'.encode())
    first = board.rejected(None, 2)
    rest = board.rejected(first["next"], 2)
    listed = first["rejections"] + rest["rejections"]
    assert ([it["id"] for it in listed], rest["next"]) == (["bad-2", "bad-1", "bad-0"], None)
    whole = board.rejection(listed[0]["number"])["rejection"]
    assert (listed[0]["cut"], whole["cut"]) == (True, False)
    assert whole["body"].startswith(listed[0]["body"])
    assert "Did you mean `activity`?" in running.cli("show", "bad-1").stderr


def test_tasks_are_found_by_stage_and_shown_on_their_graph(running, board):
    running.start("runner", "tests.apps.flows:app").wait_ready()
    running.client.start("review", id="paper")
    assert "`draft` for the signal `submit` or `withdraw`" in wait_for_why(board, "paper", "signal")
    assert board.schedule("paper")["graph"]["start"] == "draft"
    found = board.search(Filter(workflow="review", stage="draft"))["schedules"]
    assert [it["id"] for it in found] == ["paper"]
    assert board.count(Filter(workflow="review", stage="approved"))["count"] == 0
    assert board.workflow("review")["workflow"]["versions"][0]["live"] == 1


def test_with_nothing_running_it_says_what_to_start(cluster):
    codes = [it["code"] for it in cluster.cli_json("status")["warnings"]]
    assert codes == ["no_node", "no_recorder"]


@pytest.mark.parametrize("server", ["PostgreSQL", "RabbitMQ"])
def test_a_server_that_hangs_is_named_and_found_again(running, server):
    with Proxy(running.settings.amqp_urls[0]) as broker, Proxy(running.database_url) as ledger:
        proxy = ledger if server == "PostgreSQL" else broker
        with watching(Settings(running.settings.names, broker.url, ledger.url), 1.5) as board:
            wait_until(lambda: (view := board.overview())["nodes"] and not view["down"])
            sent = ledger.bytes_to_server
            time.sleep(1.2)
            assert ledger.bytes_to_server == sent

            proxy.black_hole()
            assert server in board.overview()["down"]
            wait_until(lambda: list(board.overview()["down"]) == [server])
            began = time.monotonic()
            view = board.overview()
            assert time.monotonic() - began < 1.4
            assert view["warnings"][0]["code"] == f"{server.lower()}_down"
            assert view["nodes" if server == "PostgreSQL" else "counts"]

            proxy.drop_connections()
            proxy.heal()
            wait_until(lambda: not board.overview()["down"])


def test_status_works_with_one_server_down(running):
    with Proxy(running.database_url) as gone:
        pass
    checked = running.cli("status", "--check", DUELINE_DATABASE_URL=gone.url)
    assert checked.returncode == 1
    assert "Warning: Cannot reach PostgreSQL" in checked.stdout
    assert str(running.serve.pid) in checked.stdout
