"""When a run is tried again. `chance`, in [0, 1), is the jitter of the wait."""

from dueline._base.durations import SECOND
from dueline._model.retry_policy import Policy
from dueline._protocol.messages import Outcome

_DEFERRAL = Policy(backoff_us=SECOND // 2, max_backoff_us=15 * SECOND)


def after_failure_us(outcome: Outcome, failures: int, chance: float) -> int:
    """An activity can choose its own wait, by raising `RetryAfter`."""
    return wait_us(outcome.policy, failures, chance) if outcome.wait_us is None else outcome.wait_us


def after_deferral_us(deferrals: int, chance: float) -> int:
    """Nobody could take the run, so it costs no attempt and the run's own policy plays no part."""
    return wait_us(_DEFERRAL, deferrals, chance)


def wait_us(policy: Policy, failures: int, chance: float) -> int:
    """The wait doubles with each failure, up to a cap. Jitter adds up to a quarter."""
    doubled = min(policy.backoff_us << min(failures - 1, 64), policy.max_backoff_us)
    jitter = int(doubled * chance / 4)
    # At the cap the jitter has to shorten the wait, or it would have no effect there.
    if doubled == policy.max_backoff_us > policy.backoff_us:
        return max(doubled - jitter, policy.backoff_us)
    return min(doubled + jitter, policy.max_backoff_us)
