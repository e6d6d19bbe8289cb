"""Look into a spool, and send what waits there."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from dueline.client.client import Client
from dueline.client.spool_file import MAGIC, SpoolFile, parse_line


def is_spool(path: str | os.PathLike[str]) -> bool:
    if not Path(path).is_file():  # reading a pipe would use up its start
        return False
    try:
        with Path(path).open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def commands(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """The JSON of each command that waits, in order."""
    with Path(path).open("rb") as file:
        for line in file:
            if request := parse_line(line):
                yield from request.texts


def replay(
    client: Client, path: str | os.PathLike[str], progress: Callable[[int], object] | None = None
) -> int:
    """Send what waits, empty the spool, and return how many commands that was.

    `progress` is told the number of commands in each message that the broker confirms. After a
    `SendError`, another replay goes on from where this one stopped.
    """
    file, count, entry = SpoolFile(path, client._route.names.namespace).checked(), 0, None
    with Client._from_route(dataclasses.replace(client._route, spool=None)) as direct:
        while entry := file.advance(entry):
            with direct._background.sending(entry.request) as result:
                result()
            count += len(entry.request.texts)
            if progress:
                progress(len(entry.request.texts))
    return count
