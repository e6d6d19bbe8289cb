"""The life cycle that both private servers share."""

import json
import secrets
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import BinaryIO, ClassVar

from dueline.errors import SetupError
from dueline_services.local.files import lock, require_unix, unwritable, write_private
from dueline_services.local.ports import free_port, is_free
from dueline_services.local.process import Process

USER = "dueline"

# Long enough for a server whose owner was killed to finish stopping.
_LOCK_WAIT_SECONDS = 35


class Server(ABC):
    """A server that keeps its data, its password and its log in a folder of its own.

    The first start() picks a new port if the saved one is taken. After that, `url` stays the same.
    """

    title: ClassVar[str]

    def __init__(self, prefix: Path, folder: Path) -> None:
        require_unix()
        self.prefix = prefix
        self.folder = folder.absolute()
        self.log = self.folder / "server.log"
        self._data = self.folder / "data"
        self._initialized = self.folder / "initialized"
        self._identity = self.folder / "identity.json"
        self._process: Process | None = None
        self._has_run = False
        self._name, self.port, self._password = self._read_identity()

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    def start(self) -> None:
        """Return once the server accepts connections. Does nothing if it already does."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """The first half of start(), so that several servers can start at once."""
        if self.running:
            return
        with self._lock() as held:
            self._settle_port()
            if not self._initialized.exists():
                self._remove_data()  # A first start that was cut short leaves half a database.
            try:
                self._process = self._spawn(held)
            except BaseException:
                self.kill()
                raise

    def wait_until_ready(self) -> None:
        assert self._process, "launch() comes first"
        try:
            self._process.wait_until(self._accepts_connections, self.title)
        except BaseException:
            self.kill()
            raise
        self._has_run = True
        write_private(self._initialized, "")

    def stop(self) -> None:
        """Shut down cleanly. Does nothing if the server is down."""
        if self._process:
            self._process.stop()
        self._after_exit()

    def kill(self) -> None:
        """Send SIGKILL to all the server's processes, and return once they are gone."""
        if self._process:
            self._process.kill()
        self._after_exit()

    def erase(self) -> None:
        """Delete the data. The next start is an empty server at the same URL."""
        if self.running:
            raise SetupError(f"{self.title} is running. Stop or kill it before erasing its data.")
        with self._lock():
            self._initialized.unlink(missing_ok=True)
            self._remove_data()

    @abstractmethod
    def _spawn(self, held: BinaryIO) -> Process: ...

    @abstractmethod
    def _accepts_connections(self) -> bool: ...

    def _after_exit(self) -> None:
        self._process = None

    def _remove_data(self) -> None:
        if self._data.exists():
            shutil.rmtree(self._data)

    def _lock(self) -> BinaryIO:
        busy = f"Another {self.title} is running in {self.folder}. Stop it first."
        return lock(self.folder / "server.lock", _LOCK_WAIT_SECONDS, busy)

    def _read_identity(self) -> tuple[str, int, str]:
        try:
            saved = json.loads(self._identity.read_bytes())
            return str(saved["name"]), int(saved["port"]), str(saved["password"])
        except FileNotFoundError:
            if self._data.exists():
                raise SetupError(
                    f"{self._data} exists without {self._identity}, which holds its password. "
                    "Restore that file, or use an empty folder."
                ) from None
            # Letters first, because RabbitMQ's configuration would read digits as a number.
            return secrets.token_hex(4), free_port(), "pw" + secrets.token_hex(16)
        except OSError as error:
            raise unwritable(self.folder, error) from error
        except (ValueError, KeyError, TypeError) as error:
            raise SetupError(
                f"{self._identity} is damaged. Restore it, or delete {self.folder} to start empty."
            ) from error

    def _settle_port(self) -> None:
        if not is_free(self.port):
            if self._has_run:
                raise SetupError(
                    f"Another program took port {self.port} while {self.title} was down. "
                    "Stop that program, and start again."
                )
            self.port = free_port()
        identity = {"name": self._name, "port": self.port, "password": self._password}
        write_private(self._identity, json.dumps(identity))
