"""Both log formats, and the run id on an activity's own lines."""

import contextlib
import json
import re
from datetime import datetime

import pytest

from tests.support.cluster import Cluster

APP = "tests.apps.logged:app"


def talk(cluster, *flags, **environment):
    """A runner's log, once plain and async runs have overlapped in it."""
    runner = cluster.start("runner", APP, *flags, **environment).wait_ready()
    cluster.client.schedule_many({"activity": name} for name in ["plain", "awaited"] * 4)
    cluster.client.schedule("refuse", id=f"refused-{runner.pid}")
    runner.wait_for_log("said by", 8).wait_for_log("failed: ").stop()
    return runner.log


@pytest.fixture(scope="module")
def served(servers, tmp_path_factory):
    cluster = Cluster(servers.amqp_url, servers.database_url, tmp_path_factory.mktemp("logs"))
    with contextlib.closing(cluster):
        yield cluster.migrate().up(None, DUELINE_LOG_FORMAT="json")


def test_json_lines_from_a_runner_and_its_workers(served):
    lines = [json.loads(line) for line in talk(served, "--log-format", "json").splitlines()]
    said = [line for line in lines if line["message"].startswith("said by")]
    assert len({line["run_id"] for line in said}) == 8
    for line in said:
        assert line["message"] == f"said by {line['run_id']}"
        assert (line["level"], line["logger"], line["attempt"]) == ("info", "shop", 1)
        assert datetime.fromisoformat(line["time"]).tzinfo
    assert {(line["activity"], line.get("order"), line.get("price")) for line in said} == {
        ("plain", None, "nan"),
        ("awaited", 7, None),
    }
    by_message = {line["message"]: line for line in lines}
    assert "run_id" not in by_message["outside any run"]
    assert by_message["declined"]["exception"].endswith("no\nfunds")
    assert by_message["declined"]["schedule_id"].startswith("refused-")
    assert by_message["declined"]["pid"] != by_message["runner stopped"]["pid"]


def test_the_variable_chooses_json_too(served):
    assert "recorder ready" in [json.loads(it)["message"] for it in served.serve.log.splitlines()]


@pytest.mark.parametrize("setup", ["none", "level"])
def test_text_lines_name_their_run(served, setup):
    log = talk(served, TEST_LOG_SETUP=setup)
    assert len(re.findall(r"INFO +\[run (\w+)\] said by \1$", log, re.MULTILINE)) == 8
    assert "INFO    outside any run" in log


def test_an_app_keeps_its_own_format_and_can_use_the_run_id(served):
    log = talk(served, "--log-format", "json", TEST_LOG_SETUP="format")
    assert len(re.findall(r"^own <(\w+)> said by \1$", log, re.MULTILINE)) == 8
    assert "own <> outside any run" in log


def test_an_unknown_format_is_a_wrong_call(served):
    result = served.cli("node", DUELINE_LOG_FORMAT="xml")
    assert result.returncode == 2
    assert "'json'" in result.stderr
