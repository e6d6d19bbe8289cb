"""Where the servers are: from an argument, the environment, or a running `dueline dev`."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from dueline._base.names import DEFAULT_NAMESPACE, Names
from dueline.errors import WrongCall

DEV_FOLDER = Path(".dueline")
DEV_FILE = DEV_FOLDER / "running.json"

_NEXT_URL = re.compile(r"\s*,\s*(?=[a-zA-Z]+://)")
_DATABASE_SCHEME = re.compile(r"(postgres|postgresql|postgresql\+psycopg)://")


@dataclass(frozen=True)
class Settings:
    """A missing URL raises only when it is asked for: a runner never needs the ledger's."""

    names: Names
    _amqp_url: str | None = field(repr=False)
    _database_url: str | None = field(repr=False)

    @classmethod
    def find(
        cls,
        amqp_url: str | None = None,
        database_url: str | None = None,
        namespace: str | None = None,
    ) -> "Settings":
        amqp_url = amqp_url or os.environ.get("DUELINE_AMQP_URL")
        database_url = database_url or os.environ.get("DUELINE_DATABASE_URL")
        namespace = namespace or os.environ.get("DUELINE_NAMESPACE")
        # Only if neither URL is set: never pair a real server with one of `dueline dev`'s.
        if not amqp_url and not database_url and (dev := _running_dev()):
            amqp_url, database_url = dev["amqp_url"], dev["database_url"]
            namespace = namespace or dev["namespace"]
        return cls(Names(namespace or DEFAULT_NAMESPACE), amqp_url, database_url)

    @property
    def amqp_urls(self) -> list[str]:
        if not self._amqp_url:
            raise _unset("RabbitMQ", "DUELINE_AMQP_URL", "amqp://user:password@host/")
        urls = _NEXT_URL.split(self._amqp_url.strip().rstrip(","))
        if not all(url.startswith(("amqp://", "amqps://")) for url in urls):
            raise WrongCall("Each URL in DUELINE_AMQP_URL must start with amqp:// or amqps://.")
        return urls

    @property
    def database_url(self) -> str:
        """In the form that libpq reads."""
        if not self._database_url:
            raise _unset("PostgreSQL", "DUELINE_DATABASE_URL", "postgresql://user:password@host/db")
        return for_libpq(self._database_url, "DUELINE_DATABASE_URL")

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these settings."""
        variables = {
            "DUELINE_AMQP_URL": self._amqp_url,
            "DUELINE_DATABASE_URL": self._database_url,
            "DUELINE_NAMESPACE": self.names.namespace,
        }
        return {name: value for name, value in variables.items() if value}


def for_libpq(url: str, variable: str) -> str:
    url = url.strip()
    if not (scheme := _DATABASE_SCHEME.match(url)):
        raise WrongCall(
            f"{variable} must start with postgres://, postgresql:// or postgresql+psycopg://."
        )
    return "postgresql://" + url[scheme.end() :]


def _unset(server: str, variable: str, example: str) -> WrongCall:
    return WrongCall(
        f"No {server} is set. Set {variable} (such as {example}), "
        "or run `dueline dev` in this folder."
    )


def _running_dev() -> dict[str, str] | None:
    try:
        dev: dict[str, str] = json.loads(DEV_FILE.read_text())
        if os.name == "posix":
            os.kill(int(dev["pid"]), 0)  # the file outlives a `dueline dev` that was killed
    except (OSError, ValueError, KeyError):
        return None
    return dev
