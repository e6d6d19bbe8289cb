"""A private epmd, the directory through which Erlang nodes find each other."""

import signal
import threading
from pathlib import Path

from dueline_services.local.ports import LOOPBACK, first_byte_of_answer, free_port
from dueline_services.local.process import Process

_LIST_NAMES = b"\x00\x01n"


class Epmd:
    """A cluster's members share one epmd, which runs for as long as any of them does."""

    def __init__(self, prefix: Path) -> None:
        self.port = free_port()
        self._prefix = prefix
        self._members: set[str] = set()
        self._process: Process | None = None
        self._mutex = threading.Lock()

    def acquire(self, member: str, log: Path) -> None:
        with self._mutex:
            self._members.add(member)
            if self._process is None or not self._process.running:
                program = str(self._prefix / "bin/epmd")
                command = [program, "-address", LOOPBACK, "-port", str(self.port)]
                self._process = Process(command, log, {"env": {}}, stop_signal=signal.SIGTERM)
                self._process.wait_until(self._answers, "epmd")

    def release(self, member: str) -> None:
        with self._mutex:
            self._members.discard(member)
            if self._process and not self._members:
                self._process.stop()
                self._process = None

    def _answers(self) -> bool:
        return bool(first_byte_of_answer(self.port, _LIST_NAMES))
