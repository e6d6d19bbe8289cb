"""Retry policies: where each field comes from, and how long the waits are."""

from hypothesis import given
from hypothesis import strategies as st

from dueline._base.durations import HOUR, SECOND
from dueline._model.retry_policy import Policy, Retry, resolve
from dueline._rules.backoff import wait_us

chances = st.floats(0, 1, exclude_max=True)


def test_the_default_is_ten_attempts_from_a_second_up_to_an_hour():
    assert resolve() == resolve(None, Retry()) == Policy(10, SECOND, HOUR)


def test_each_field_comes_from_the_first_source_that_has_it():
    assert resolve(Retry(attempts=2), Retry(attempts=5, backoff_us=7)) == Policy(2, 7, HOUR)
    assert resolve(Retry(backoff_us=0), Retry(backoff_us=7)).backoff_us == 0


def test_the_default_cap_does_not_cut_short_a_longer_backoff():
    assert wait_us(resolve(Retry(backoff_us=5 * HOUR)), 1, 0.5) == 5 * HOUR


def test_waits_double_up_to_the_cap():
    assert [wait_us(Policy(10, 100, 500), n, 0) for n in range(1, 6)] == [100, 200, 400, 500, 500]


def test_there_is_jitter_below_the_cap_and_at_it():
    assert wait_us(Policy(10, 100, 800), 2, 0.5) == 225
    assert wait_us(Policy(10, 100, 800), 9, 0.5) == 700


@given(st.integers(0, HOUR), st.integers(0, HOUR), st.integers(1, 10**9), chances)
def test_a_wait_lies_between_the_backoff_and_the_cap(backoff, cap, failures, chance):
    assert min(backoff, cap) <= wait_us(Policy(10, backoff, cap), failures, chance) <= cap
