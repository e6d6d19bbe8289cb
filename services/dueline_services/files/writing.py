"""Write commands to a file.

Commands go to a scratch file first. That way a slow reader cannot hold the ledger's snapshot open,
and an export that fails leaves no partial file.
"""

import contextlib
import csv
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from dueline._base import disk
from dueline_services.files.columns import COLUMNS, to_cells
from dueline_services.files.json_files import write_line
from dueline_services.files.raw_command import Fields


class JsonLinesWriter:
    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch

    def add(self, command: Fields) -> None:
        self._scratch.write(write_line(command))

    def copy_to(self, file: IO[bytes]) -> None:
        self._scratch.seek(0)
        shutil.copyfileobj(self._scratch, file)


class CsvWriter:
    """Writes only the columns that some command uses."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._used = {"v", "id", "at", "activity"}

    def add(self, command: Fields) -> None:
        cells = dict(to_cells(command))
        self._used.update(cells)
        self._scratch.write(msgspec.json.encode(cells) + b"\n")

    def copy_to(self, file: IO[bytes]) -> None:
        # Without the byte-order mark, Excel would not read it as UTF-8.
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        headings = dict.fromkeys(["v", "op", "id", *COLUMNS])
        rows = csv.DictWriter(text, [name for name in headings if name in self._used])
        rows.writeheader()
        self._scratch.seek(0)
        rows.writerows(map(msgspec.json.decode, self._scratch))
        text.detach()


@contextlib.contextmanager
def destination(path: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, or a new file that replaces the old one only when it is complete."""
    if path is None:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as stream:
            yield stream
    else:
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".dueline-") as folder:
            partial = Path(folder, path.name)
            with partial.open("wb") as file:
                yield file
                file.flush()
                disk.sync(file.fileno())
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)
