"""Retry policies: how many attempts a run gets, and the bounds of the waits between them."""

import msgspec

from dueline._base.durations import HOUR, SECOND


class Retry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A retry policy as someone gave it. What it leaves out comes from the next source."""

    attempts: int | None = None
    backoff_us: int | None = None
    max_backoff_us: int | None = None


class Policy(msgspec.Struct, frozen=True, array_like=True):
    """A retry policy with nothing left out."""

    attempts: int = 10
    backoff_us: int = SECOND
    max_backoff_us: int = HOUR


DEFAULT_POLICY = Policy()


def resolve(*sources: Retry | None) -> Policy:
    """Take each field from the first source that has it, else from the default."""
    given = [source for source in sources if source]
    if not given:
        return DEFAULT_POLICY
    attempts = next((s.attempts for s in given if s.attempts is not None), DEFAULT_POLICY.attempts)
    backoff = next((s.backoff_us for s in given if s.backoff_us is not None), None)
    cap = next((s.max_backoff_us for s in given if s.max_backoff_us is not None), None)
    if backoff is None:
        backoff = DEFAULT_POLICY.backoff_us
    if cap is None:  # the default cap must not cut short a backoff that was asked for
        cap = max(DEFAULT_POLICY.max_backoff_us, backoff)
    return Policy(attempts, backoff, cap)
