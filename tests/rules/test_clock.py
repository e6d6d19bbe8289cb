"""A node's reckoning of the ledger's clock is never ahead of it."""

import random

import pytest

from dueline._base.durations import SECOND
from dueline_services.node.clock import LedgerClock


@pytest.mark.parametrize("seed", range(20))
def test_the_lower_bound_holds_through_drift_and_slow_answers(seed):
    chance = random.Random(seed)
    offset, rate = chance.uniform(1e9, 2e9), 1 + chance.uniform(-150e-6, 150e-6)
    clock, now = LedgerClock(), 0.0

    def ledger_us(moment):
        return int((offset + moment * rate) * SECOND)

    for _ in range(200):
        sent, read = now, now + chance.expovariate(500)
        received = read + chance.expovariate(500)
        clock.observe(sent, received, ledger_us(read))
        assert clock.at_least_us(received) >= ledger_us(read)
        now = received + chance.expovariate(0.1)
        assert clock.at_least_us(now) <= ledger_us(now)


@pytest.mark.parametrize("jump_s", [-120, 120])
def test_a_jump_of_the_ledgers_clock_is_followed_at_the_next_reading(jump_s):
    clock = LedgerClock()
    clock.observe(0, 0.001, 1000 * SECOND)
    clock.observe(1, 1.001, (1001 + jump_s) * SECOND)

    assert clock.at_least_us(1.001) == (1001 + jump_s) * SECOND
