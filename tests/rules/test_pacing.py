"""How a node cuts a burst into packs while it learns the activity's pace."""

import asyncio

import pytest

from dueline._base.names import Names
from dueline._ledger.dispatch.claims import Claim
from dueline._protocol.messages import PACK
from dueline_services.lifecycle import BackgroundTasks
from dueline_services.node import run_publisher


def packs(known_size, runs):
    """All sizes, and those that the caller waited for. The first pack tells of a quick pace."""
    sizes, before_returning = [], []

    class Publisher:
        def publish(self, message):
            sizes.append(len(PACK.decode(message.body).runs))
            asyncio.get_running_loop().call_soon(self.sender.learn, {"a": 256})
            return asyncio.sleep(0)

    async def send():
        publisher = Publisher()
        sender = run_publisher.RunPublisher(
            None, publisher, None, None, Names("test"), BackgroundTasks()
        )
        sender.learn({"a": known_size})
        publisher.sender = sender
        rest = ("run", 1, "id", 0, 0, 0, 0, "a", "q", None, "{}", b"null")
        await sender.send([Claim(n, 1, 0, 0, False, *rest) for n in range(runs)], 0, len)
        before_returning.extend(sizes)
        while sum(sizes) < runs:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0)

    asyncio.run(send())
    return sizes, before_returning


@pytest.fixture(autouse=True)
def _long_doubt(monkeypatch):
    monkeypatch.setattr(run_publisher, "_DOUBT_S", 1)


def test_a_burst_waits_to_hear_whether_a_middling_pace_is_true_and_holds_up_no_other():
    assert packs(8, 520) == ([8, 256, 256], [])


def test_a_few_runs_do_not_wait():
    assert packs(8, 80) == ([8] * 10, [8] * 10)


def test_slow_runs_go_out_at_once_to_fill_the_runners():
    assert packs(1, 520)[1][:100] == [1] * 100
