"""A script that runs one server, and ends it when told to or when its own parent dies.

SIGTERM stops the server cleanly; SIGUSR1 kills all its processes. The supervisor exits only once
they are gone. It runs outside the package, so it imports only the standard library.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_GRACE_SECONDS = 30


def main() -> int:
    spec = json.load(sys.stdin)
    received: set[int] = set()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _frame: received.add(number))
    try:
        server = subprocess.Popen(stdin=subprocess.DEVNULL, **spec["popen"])
    except OSError as error:
        print(error)
        return 1

    def is_running_after(seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(seconds)
        return server.returncode is None

    while not received and os.getppid() == spec["parent"] and is_running_after(0.05):
        pass
    deadline = time.monotonic() + _GRACE_SECONDS
    while signal.SIGUSR1 not in received and time.monotonic() < deadline and is_running_after(0):
        # Repeated, because a server that is still starting can miss it.
        server.send_signal(spec["stop_signal"])
        is_running_after(1)
    if is_running_after(0):
        _kill_tree(server.pid)
    return 0 if server.wait() == 0 else 1


def _kill_tree(root: int) -> None:
    """Kill a process and its descendants. Both servers' children leave the process group."""
    tree: set[int] = set()
    found = {root}
    while found:
        _send(found, signal.SIGSTOP)  # so that none can start another
        tree |= found
        found = {pid for pid, parent in _parents().items() if parent in tree} - tree
    _send(tree, signal.SIGKILL)
    deadline = time.monotonic() + _GRACE_SECONDS
    while tree & _parents().keys() and time.monotonic() < deadline:
        time.sleep(0.01)


def _send(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _parents() -> dict[int, int]:
    """The parent of every living process."""
    if Path("/proc/self/stat").exists():  # Slim containers have no ps.
        rows = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                state, parent, *_ = (process / "stat").read_bytes().rpartition(b")")[2].split()
                rows.append([process.name.encode(), parent, state])
    else:
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="])
        rows = [line.split() for line in listing.splitlines()]
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith(b"Z")}


if __name__ == "__main__":
    sys.exit(main())
