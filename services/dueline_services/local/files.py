"""Locks and private files."""

import os
import sys
import time
from pathlib import Path
from typing import BinaryIO

from dueline._base import disk
from dueline.errors import SetupError


def require_unix() -> None:
    if sys.platform == "win32":
        raise SetupError(
            "Private servers do not run on Windows. Use `docker compose up`, or run this in WSL."
        )


def lock(path: Path, wait_seconds: float, if_busy: str) -> BinaryIO:
    """Lock a file, or raise a SetupError that says `if_busy` if the file stays locked.

    The lock lasts until every copy of the handle is closed, so a crash never leaves it stale.
    """
    import fcntl  # Windows has none, and must get as far as require_unix().

    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle = path.open("ab")
    except OSError as error:
        raise unwritable(path.parent, error) from error
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                handle.close()
                raise SetupError(if_busy) from None
            time.sleep(0.05)
        else:
            return handle


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, with mode 600."""
    draft = path.with_name(path.name + ".new")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            disk.sync(descriptor)
        draft.replace(path)
    except OSError as error:
        raise unwritable(path.parent, error) from error


def unwritable(folder: Path, error: OSError) -> SetupError:
    return SetupError(
        f"Cannot use the folder {folder}: {error.strerror}. Choose one that you can write to."
    )
