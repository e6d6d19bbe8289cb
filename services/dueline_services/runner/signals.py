"""A worker pays no heed to stop signals, but the processes that it starts must."""

import os
import signal
import threading

_STOPS = {signal.SIGTERM, signal.SIGINT}


def leave_stopping_to_the_runner() -> None:
    """A service manager may signal every process at once, and runs should still finish."""

    def heed_not(*_: object) -> None:
        """Unlike SIG_IGN, a handler does not outlast an exec."""

    forking = threading.local()

    def hold() -> None:
        """A `terminate()` just after the fork would otherwise reach the old handler."""
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore() -> None:
        for number in _STOPS:
            if signal.getsignal(number) is heed_not:
                signal.signal(number, signal.SIG_DFL)
        release()

    for number in _STOPS:
        signal.signal(number, heed_not)
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=restore)
