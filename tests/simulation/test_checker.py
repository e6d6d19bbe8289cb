"""The checker can fail: with a guard broken on purpose, some seed is caught."""

import pytest

from dueline_services.node.clock import LedgerClock
from dueline_services.node.dispatcher import Dispatcher
from dueline_services.node.due_queue import DueQueue
from dueline_services.node.peers import Peers
from dueline_services.node.shard_balancer import ShardBalancer
from tests.simulation.broker import RunPublisher
from tests.simulation.scenario import simulate
from tests.simulation.world import Violation

CALM, STORMY = range(0, 1000, 2), range(1, 1000, 2)


def assert_caught(seeds, complaint):
    with pytest.raises(Violation, match=rf"^({complaint}):.* python -m tests.simulation \d+$"):
        for seed in seeds:
            simulate(seed)


def test_handing_over_without_finishing_repeats_runs(monkeypatch):
    async def finish(self, shards, patience_s):
        return shards

    monkeypatch.setattr(Dispatcher, "finish", finish)
    assert_caught(CALM, "repeated")


def test_taking_shards_without_loading_them_strands_runs(monkeypatch):
    monkeypatch.setattr(DueQueue, "rewind", lambda self: None)
    assert_caught(CALM, "lost|late")


def test_publishing_without_waiting_is_early(monkeypatch):
    monkeypatch.setattr(LedgerClock, "at_least_us", lambda self, now: self.perhaps_us(now + 0.05))
    assert_caught(CALM, "early")


def test_marking_before_the_confirm_loses_runs(monkeypatch):
    send = RunPublisher.send

    async def hasty(self, claims, now_us, done):
        done(claims)
        await send(self, claims, now_us, lambda claims: None)

    monkeypatch.setattr(RunPublisher, "send", hasty)
    assert_caught(STORMY, "lost")


def test_suspecting_nobody_leaves_shards_with_the_dead(monkeypatch):
    monkeypatch.setattr(Peers, "is_silent", lambda self, node: False)
    assert_caught(STORMY, "no live owner")


def test_a_queue_with_no_cap_is_noticed(monkeypatch):
    init = DueQueue.__init__
    monkeypatch.setattr(DueQueue, "__init__", lambda self, cap: init(self, 10**6))
    assert_caught(CALM, "over the cap")


def test_polling_the_ledger_is_noticed(monkeypatch):
    balance = ShardBalancer._balance

    async def polling(self):
        await self._ledger.layout()
        await balance(self)

    monkeypatch.setattr(ShardBalancer, "_balance", polling)
    assert_caught(CALM, "not silent")
