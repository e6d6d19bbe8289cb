"""A container's first process inherits every orphan, which stays a zombie until it is reaped."""

import os
import signal

_FORWARDED = {signal.SIGTERM, signal.SIGINT}


def fork_and_reap() -> None:
    """Return in a child. The parent reaps, passes signals on, and exits as the child does."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if not (child := os.fork()):
        os.setpgid(0, 0)  # or a terminal's Ctrl-C would arrive twice, which means "stop at once"
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        if (number := signal.sigwait(awaited)) in _FORWARDED:
            os.kill(child, number)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
