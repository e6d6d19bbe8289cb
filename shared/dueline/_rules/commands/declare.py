"""`declare`, which a runner sends for the schedules in its app's code."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from dueline._commands import Create, Declare


@dataclass(frozen=True)
class Declared:
    """What the ledger remembers of an id."""

    app: str | None
    digest: str


def is_outdated(command: Declare, highest: str | None) -> bool:
    """A runner of an older version, which is still about during a deploy, changes nothing."""
    if highest is None:
        return False
    return command.version is None or Version(command.version) < Version(highest)


def differences(command: Declare, known: Mapping[str, Declared]) -> tuple[list[Create], list[str]]:
    """The schedules to install, and the ids to cancel. An unchanged one is not touched at all."""
    install = [
        schedule
        for schedule_id, (digest, schedule) in command.schedules.items()
        if schedule_id not in known or known[schedule_id].digest != digest
    ]
    # Without a version, nobody can tell a declaration that is gone from one that is new.
    gone = [
        schedule_id
        for schedule_id, declared in sorted(known.items())
        if command.version and declared.app == command.app and schedule_id not in command.schedules
    ]
    return install, gone
