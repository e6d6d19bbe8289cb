"""Wait for a condition, never for a fixed time."""

import time


def wait_until(condition, timeout=30, what=None):
    """Return the first true value of `condition()`. `what` may be a function of no arguments."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            detail = what() if callable(what) else what or "a condition"
            raise AssertionError(f"Waited {timeout} s in vain for {detail}")
        time.sleep(0.02)
    return value


def sleep_until(moment):
    """For tests in which a time of day is itself the condition."""
    time.sleep(max(moment - time.time(), 0))
