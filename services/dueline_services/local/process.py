"""A server's process, which cannot outlive the process that started it."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from dueline.errors import SetupError

_START_SECONDS = 120
_MAX_LOG_BYTES = 10_000_000
_TAIL_LINES = 30


def environment(prefix: Path) -> dict[str, str]:
    """A fresh environment: the user's PG* and RABBITMQ_* variables are meant for other servers."""
    return {
        "PATH": os.pathsep.join([str(prefix / "bin"), os.environ.get("PATH", os.defpath)]),
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    }


class Process:
    """Runs a command under supervisor.py, in its own session, where Ctrl-C does not reach it."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        options: Mapping[str, object],
        *,
        stop_signal: int,
        pass_fds: Sequence[int] = (),
        lock: BinaryIO | None = None,
    ) -> None:
        """`options` go to Popen. The supervisor holds `lock` for as long as the command runs."""
        self._log = log
        spec = {
            "parent": os.getpid(),
            "stop_signal": stop_signal,
            "popen": {"args": command, "pass_fds": pass_fds, **options},
        }
        with log.open("ab") as output:
            if output.tell() > _MAX_LOG_BYTES:
                output.truncate(0)
            self._log_start = log.stat().st_size
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", Path(__file__).with_name("supervisor.py")],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[*pass_fds, lock.fileno()] if lock else pass_fds,
                start_new_session=True,
            )
        assert self._supervisor.stdin
        with self._supervisor.stdin as pipe:
            pipe.write(json.dumps(spec).encode())

    @property
    def running(self) -> bool:
        return self._supervisor.poll() is None

    def wait_until(self, ready: Callable[[], bool], title: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if not self.running:
                raise self._failure(f"{title} exited while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"{title} was not ready after {_START_SECONDS} s")
            time.sleep(0.05)

    def stop(self) -> None:
        self._supervisor.send_signal(signal.SIGTERM)
        self._supervisor.wait()

    def kill(self) -> None:
        self._supervisor.send_signal(signal.SIGUSR1)
        self._supervisor.wait()

    def _failure(self, what: str) -> SetupError:
        text = self._log.read_bytes()[self._log_start :].decode(errors="replace")
        # RabbitMQ gives the cause around these words, and then buries it under crash reports.
        before, words, after = text.partition("BOOT FAILED")
        text = before + words + "\n".join(after.splitlines()[:4])
        lines = [line[:300] for line in text.splitlines() if line.strip()]
        return SetupError("\n".join([f"{what}. From {self._log}:", *lines[-_TAIL_LINES:]]))
