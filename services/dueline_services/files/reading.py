"""Read a file of any format, and check each of its commands by the recorder's rules."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

import chardet
import msgspec

from dueline import limits
from dueline.commands import Command, parse_command
from dueline.errors import Rejected
from dueline.names import Names
from dueline.text import too_large
from dueline_services.files import json_files
from dueline_services.files.csv_files import read_csv
from dueline_services.files.dates import DateOrder
from dueline_services.files.entry import Entry, Fields

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
_SAMPLE = 64 * limits.KIB
_DOCUMENT = re.compile(r"\[\s*(?:[\[\]{]|$)|\{[^\r\n]*(?<=[,{\[])\s*[\r\n]\s*[\"}]")
_PROBLEMS_SHOWN = 20
_NULL = msgspec.Raw(b"null")


@dataclass(frozen=True)
class Reading:
    """How to read a file."""

    names: Names
    now_us: int
    timezone: str | None = None
    date_order: DateOrder | None = None


class Checked(NamedTuple):
    line: int
    text: bytes
    command: Command


class Problem(NamedTuple):
    line: int
    message: str


class Problems:
    """It counts them all, and keeps the first few."""

    def __init__(self) -> None:
        self.count = 0
        self._shown: list[str] = []

    def add(self, line: int, message: str) -> None:
        self.count += 1
        if self.count <= _PROBLEMS_SHOWN:
            self._shown.append(f"line {line}: {message}")

    def __str__(self) -> str:
        more = self.count - len(self._shown)
        return "\n".join([*self._shown, *([f"... and {more:,} more."] if more else [])])


def read_commands(file: IO[bytes], reading: Reading) -> Iterator[Checked | Problem]:
    """The file must be seekable. It is closed afterwards."""
    # The first block that is not ASCII: a long file may have its only accent near the end.
    blocks = iter(lambda: file.read(_SAMPLE), b"")
    sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    sample += file.read(_SAMPLE)  # that accent may be cut in two
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    file.seek(0)
    line = 0
    with io.TextIOWrapper(file, encoding, "surrogateescape", newline="") as text:
        try:
            for line, fields in _entries(text, reading.date_order):
                yield _check(line, fields, reading)
        except UnicodeError:
            yield Problem(line + 1, f"From about here it is not {encoding}. Save it as UTF-8.")


def _entries(text: io.TextIOWrapper, order: DateOrder | None) -> Iterator[Entry]:
    blocks = iter(lambda: text.read(_SAMPLE), "")
    start = next((block.lstrip() for block in blocks if not block.isspace()), "")
    text.seek(0)
    if _DOCUMENT.match(start):
        return json_files.read_document(text)
    if start.startswith("{") or not start:
        return json_files.read_lines(text)
    return read_csv(text, order)


def _check(line: int, fields: Fields | Rejected, reading: Reading) -> Checked | Problem:
    if isinstance(fields, Rejected):
        return Problem(line, fields.message)
    is_timed = any(fields.get(name, _NULL) != _NULL for name in ("at", "repeat"))
    if reading.timezone and is_timed and fields.get("timezone", _NULL) == _NULL:
        fields["timezone"] = reading.timezone
    try:
        text = msgspec.json.encode(fields)
        if len(text) > limits.MESSAGE_BYTES - limits.MIB:  # room for its neighbours
            raise too_large(
                "The command", len(text), limits.MESSAGE_BYTES - limits.MIB, "Split it."
            )
        return Checked(line, text, parse_command(text, reading.names, reading.now_us))
    except UnicodeEncodeError:
        return Problem(line, "This line is not in the encoding of the others. Save it as UTF-8.")
    except Rejected as error:
        return Problem(line, error.message.replace("give a `timezone`", "give --timezone"))
