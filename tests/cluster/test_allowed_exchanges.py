"""The allow-list of the exchanges that messages may be scheduled for."""

import shlex
import uuid

from tests.support.docs import blocks
from tests.support.waiting import wait_until

REFUSED = "exchange_not_allowed"


def to(exchange, **fields):
    return {"delay": "1h", "message": {"exchange": exchange, "routing_key": "k"}} | fields


def results(cluster, *commands):
    return [answer.get("code", answer["outcome"]) for answer in cluster.raw.ask(list(commands))]


def test_the_list_holds_from_the_next_command_until_it_is_empty_again(cluster):
    cluster.start("recorder")
    [example] = blocks("docs/messages.md", "sh")
    add, list_, remove = (shlex.split(line)[1:] for line in example.splitlines())
    commands = to("orders"), to("billing"), to(""), {"activity": "quick"}
    assert results(cluster, *commands) == ["scheduled"] * 4

    assert cluster.cli(*add).returncode == 0
    assert cluster.cli(*list_).stdout.split() == ["[", '"billing",', '"orders"', "]"]
    assert results(cluster, *commands) == ["scheduled", "scheduled", REFUSED, "scheduled"]

    assert cluster.cli(*remove).returncode == 0
    assert cluster.cli("allowed-exchanges", "add", "").returncode == 0
    assert results(cluster, *commands) == ["scheduled", REFUSED, "scheduled", "scheduled"]
    declared = to("billing", id="declared", repeat={"every": "1h"})
    assert results(cluster, {"op": "declare", "schedules": [declared]}) == [REFUSED]
    assert cluster.show("declared") is None

    assert cluster.cli("allowed-exchanges", "remove", "orders", "typo").returncode == 1
    assert "any exchange" in cluster.cli("allowed-exchanges", "remove", "orders", "").stdout
    assert results(cluster, *commands) == ["scheduled"] * 4


def test_it_covers_the_destination_of_a_delayed_exchange(cluster):
    cluster.start("recorder")
    name = f"test-{uuid.uuid4().hex}"
    add = ("delayed-exchange", "add", name, "--to", "amq.direct")
    assert cluster.cli(*add).returncode == 0
    assert name in cluster.cli("allowed-exchanges", "add", "orders").stderr

    cluster.raw.publish(b"kept", exchange=name, headers={"x-delay": 1})
    kept = wait_until(lambda: cluster.sql("select code, body from {ns}.rejections"))
    assert kept == [(REFUSED, b"kept")]
    assert cluster.cli("delayed-exchange", "remove", name).returncode == 0
    assert REFUSED in cluster.cli(*add).stderr
