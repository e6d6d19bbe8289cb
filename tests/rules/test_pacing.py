"""How a node cuts a burst into packs while it learns the activity's pace."""

import asyncio

import pytest

from dueline.formats import PACK
from dueline.ledger.claims import Claim
from dueline.names import Names
from dueline_services.lifecycle import Tasks
from dueline_services.node import outlet


def packs(known_size, runs):
    """Their sizes, if news of a quick pace comes as soon as the node pauses."""
    sizes = []

    class Publisher:
        def publish(self, message):
            sizes.append(len(PACK.decode(message.body).runs))
            return asyncio.sleep(0)

    async def send():
        sender = outlet.BrokerOutlet(None, Publisher(), None, None, Names("test"), Tasks())
        sender.learn({"a": known_size})
        asyncio.get_running_loop().call_soon(sender.learn, {"a": 256})
        rest = ("run", 1, "id", 0, 0, 0, 0, "a", "q", None, "{}", b"null")
        await sender.send([Claim(n, 1, 0, 0, False, *rest) for n in range(runs)], 0, len)
        await asyncio.sleep(0.01)

    asyncio.run(send())
    return sizes


@pytest.fixture(autouse=True)
def _long_doubt(monkeypatch):
    monkeypatch.setattr(outlet, "_DOUBT_S", 1)


def test_a_burst_waits_to_hear_whether_a_middling_pace_is_true():
    assert packs(8, 520) == [8, 256, 256]


def test_a_few_runs_do_not_wait():
    assert packs(8, 80) == [8] * 10


def test_slow_runs_go_out_at_once_to_fill_the_runners():
    assert packs(1, 520)[:100] == [1] * 100
