"""`guard`: a check that runs unless its block ends cleanly."""

import asyncio
import signal
import subprocess
import sys

import pytest

from dueline import AsyncClient, NotSent, Rejected
from tests.cluster.test_client import client_of, connected
from tests.support.cluster import ROOT
from tests.support.proxy import Proxy

EXAMPLE = ROOT / "examples/guarded_order.py"


def test_the_example_ships_an_order_whose_program_was_killed_after_the_commit(cluster, tmp_path):
    def place(*arguments):
        command = [sys.executable, EXAMPLE, *arguments]
        return subprocess.run(
            command, env=cluster.environment(), cwd=tmp_path, timeout=60, check=False
        ).returncode

    (tmp_path / EXAMPLE.name).write_text(EXAMPLE.read_text())
    assert place("2", "--crash") == -signal.SIGKILL
    assert place("1") == 0
    cluster.up(app=None)
    runner = cluster.start("runner", "guarded_order:app", cwd=tmp_path)
    cluster.wait_for_counts(succeeded=3, cancelled=1)
    runner.stop()
    assert sorted(
        line for line in runner.log.splitlines() if line.startswith(("Order", "Ship"))
    ) == [
        "Order 2 was committed, but has not shipped",
        "Shipped order 1",
        "Shipped order 2",
    ]


def test_an_exception_leaves_the_check_to_run(running):
    with pytest.raises(KeyError), running.client.guard("record", 7, after="100ms") as check:
        raise KeyError
    assert [start.payload for start in running.wait_for_starts(1, check.id)] == [7]


def test_async_with(running):
    async def main():
        async with AsyncClient(running.amqp_url, namespace=running.namespace) as client:
            async with client.guard("quick", after="1h", tags=["a"]) as clean:
                assert (await client.get(clean.id)).schedule["tags"] == ["a"]
            with pytest.raises(KeyError):
                async with client.guard("quick", after="1h") as broken:
                    raise KeyError
            return [(await client.get(each.id)).schedule["state"] for each in (clean, broken)]

    assert asyncio.run(main()) == ["cancelled", "scheduled"]


def test_a_cancel_that_fails_is_logged_and_a_check_that_fails_is_raised(running, caplog):
    with (
        Proxy(running.settings.amqp_urls[0]) as proxy,
        client_of(running, proxy.url, deadline="2s") as client,
    ):
        with connected(client).guard("quick", after="1h") as check:
            proxy.black_hole()
            proxy.drop_connections()
        assert f"{check.id} may still run" in caplog.text
        with pytest.raises(NotSent), client.guard("quick"):
            pytest.fail("The block ran unguarded.")
    assert running.client.get(check.id).schedule["state"] == "scheduled"


@pytest.mark.parametrize("options", [{"after": "soon"}, {"after": None}, {"every": "1m"}])
def test_a_wrong_keyword_is_named(running, options):
    [name] = options
    with pytest.raises(Rejected, match=f"`{name}`"), running.client.guard("quick", **options):
        pytest.fail("The block ran unguarded.")


def test_a_check_left_under_the_same_id_gives_way_to_the_new_one(running):
    with pytest.raises(KeyError), running.client.guard("quick", "old", after="1h") as left:
        raise KeyError
    with running.client.guard("quick", "new", after="2h", id=left.id):
        assert running.client.get(left.id).schedule["payload"] == "new"
