"""A worker ignores SIGTERM and SIGINT, but the processes that it starts must obey them."""

import os
import signal
import threading

_STOPS = {signal.SIGTERM, signal.SIGINT}


def leave_stopping_to_the_runner() -> None:
    """A service manager may signal all processes at once. Runs should still finish."""

    def ignore(*_: object) -> None:
        """Used instead of SIG_IGN, which a program that the worker starts would inherit."""

    forking = threading.local()

    def hold() -> None:
        """Block the signals while forking, or the child could ignore an early `terminate()`."""
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore() -> None:
        for number in _STOPS:
            if signal.getsignal(number) is ignore:
                signal.signal(number, signal.SIG_DFL)
        release()

    for number in _STOPS:
        signal.signal(number, ignore)
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=restore)
