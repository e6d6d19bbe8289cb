"""A private PostgreSQL server."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from dueline.errors import SetupError
from dueline_services.local.ports import LOOPBACK
from dueline_services.local.process import Process, environment
from dueline_services.local.server import USER, Server

_NOBODY = 65534


class Postgres(Server):
    """`settings` are lines of postgresql.conf. They apply from the next start."""

    title = "PostgreSQL"

    def __init__(self, prefix: Path, folder: Path, *, settings: Mapping[str, str] = {}) -> None:
        super().__init__(prefix, folder)
        self.settings = dict(settings)

    @property
    def url(self) -> str:
        return f"postgresql://{USER}:{self._password}@{LOOPBACK}:{self.port}/postgres"

    def _spawn(self, held: BinaryIO) -> Process:
        is_new = not self._data.exists()
        self._data.mkdir(mode=0o700, exist_ok=True)
        options: dict[str, Any] = {"env": environment(self.prefix), "cwd": "/"}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            options |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            self._hand_over_data()
        settings = {
            "listen_addresses": LOOPBACK,
            "port": str(self.port),
            "unix_socket_directories": "",  # A socket's path holds only about 100 bytes.
            "max_connections": "200",
            "backend_flush_after": "256kB",  # Or a bulk write piles up, and then stalls commits.
            **self.settings,
        }
        with self._reachable_data() as (data, descriptor):
            if is_new:
                self._initdb(data, descriptor, options)
            command = [str(self.prefix / "bin/postgres"), "-D", data]
            for name, value in settings.items():
                command += ["-c", f"{name}={value}"]
            return Process(
                command,
                self.log,
                options,
                stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
                pass_fds=[descriptor],
                lock=held,
            )

    def _hand_over_data(self) -> None:
        if self._data.stat().st_uid != _NOBODY:
            for path in (*self._data.rglob("*"), self._data):
                os.chown(path, _NOBODY, _NOBODY, follow_symlinks=False)

    @contextmanager
    def _reachable_data(self) -> Iterator[tuple[str, int]]:
        """A path to the data for the server's user, and the descriptor that it must inherit.

        On Linux, the path of an open descriptor skips the folders above it, which may be closed
        to that user (root's home is) and are not ours to open.
        """
        descriptor = os.open(self._data, os.O_RDONLY | os.O_DIRECTORY)
        try:
            shortcut = Path(f"/proc/self/fd/{descriptor}")
            use_shortcut = os.geteuid() == 0 and shortcut.exists()
            yield str(shortcut if use_shortcut else self._data), descriptor
        finally:
            os.close(descriptor)

    def _initdb(self, data: str, descriptor: int, options: Mapping[str, Any]) -> None:
        with tempfile.TemporaryFile(dir=self.folder) as password:
            password.write(self._password.encode())
            password.seek(0)
            os.fchown(password.fileno(), options.get("user", -1), -1)
            try:
                subprocess.run(
                    [
                        self.prefix / "bin/initdb",
                        f"--pgdata={data}",
                        f"--username={USER}",
                        f"--pwfile=/dev/fd/{password.fileno()}",
                        "--auth=scram-sha-256",
                        "--encoding=UTF8",
                        "--locale=C",
                    ],
                    capture_output=True,
                    text=True,
                    check=True,
                    pass_fds=[descriptor, password.fileno()],
                    start_new_session=True,
                    **options,
                )
            except subprocess.CalledProcessError as error:
                raise SetupError(
                    f"PostgreSQL could not create a database in {self._data}:\n{error.stderr}"
                ) from error
            except OSError as error:
                raise SetupError(
                    f"Cannot run PostgreSQL from {self.prefix}: {error.strerror}. Set "
                    "DUELINE_CACHE_DIR to a folder from which every user can run programs."
                ) from error

    def _accepts_connections(self) -> bool:
        address = f"host={LOOPBACK} port={self.port} user={USER} dbname=postgres"
        command = [str(self.prefix / "bin/pg_isready"), "--quiet", "--dbname", address]
        return subprocess.call(command, env=environment(self.prefix)) == 0
