"""The spool on disk: a header line, then a line for each AMQP message that waits.

A line that has been sent gets `#` for its first byte, and the file is emptied when none waits.
Every step takes the file's lock, but nobody holds the lock while sending. So two readers may both
send a message. Each keeps the file's order, and the `message_id` makes the repeat harmless.
"""

import contextlib
import io
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from dueline._base import disk
from dueline.client.request import Request
from dueline.errors import SetupError

log = logging.getLogger("dueline.client")

MAGIC = b'{"dueline_spool":1,'
_SENT = b"#"


class _Line(msgspec.Struct):
    message_id: str
    commands: list[str]  # as text, because only the very same bytes count as a repeat


@dataclass
class SpoolEntry:
    offset: int
    line: bytes
    request: Request


class SpoolFile:
    def __init__(self, path: str | os.PathLike[str], namespace: str) -> None:
        self.path = Path(path).absolute()
        self._namespace = namespace
        self._header = b'%b"namespace":"%b"}\n' % (MAGIC, namespace.encode())

    def checked(self) -> Self:
        """Raise now if the file is unusable, rather than in the outage that needs it."""
        try:
            if self.path.exists():
                with self._locked():
                    return self
        except OSError as error:
            raise SetupError(f"The spool {self.path} cannot be used: {error.strerror}.") from None
        if not (self.path.parent.is_dir() and os.access(self.path.parent, os.W_OK | os.X_OK)):
            raise SetupError(
                f"The spool {self.path} cannot be made. Create its folder, and make it writable."
            )
        return self

    def is_empty(self) -> bool:
        try:
            return self.path.stat().st_size <= len(self._header)
        except OSError:
            return True

    def append(self, request: Request) -> None:
        """When this returns, the request is on the disk. If it raises, the file is as it was."""
        line = _Line(request.message_id, [text.decode() for text in request.texts])
        with self._locked() as file:
            end = _mend_last_line(file)
            data = (b"" if end else self._header) + msgspec.json.encode(line) + b"\n"
            try:
                _write(file, end, data)
                disk.sync(file.fileno())
                if end <= len(self._header):
                    _sync_folder(self.path.resolve().parent)
            except OSError:
                os.ftruncate(file.fileno(), end)
                raise

    def advance(self, sent: SpoolEntry | None) -> SpoolEntry | None:
        """Mark `sent` as sent, and return the first entry that still waits."""
        if self.is_empty():
            return None
        with self._locked() as file:
            if sent and os.pread(file.fileno(), len(sent.line), sent.offset)[1:] == sent.line[1:]:
                _write(file, sent.offset, _SENT)
                if entry := self._first(file, sent.offset + len(sent.line)):
                    return entry
            if entry := self._first(file, len(self._header)):
                return entry
            if file.seek(0, io.SEEK_END) > len(self._header):
                os.ftruncate(file.fileno(), len(self._header))
                disk.sync(file.fileno())
            return None

    def _first(self, file: BinaryIO, offset: int) -> SpoolEntry | None:
        file.seek(offset)
        for line in file:
            if request := parse_line(line):
                return SpoolEntry(offset, line, request)
            if line.endswith(b"\n") and line.strip() and not line.startswith(_SENT):
                self._set_aside(line)
                _write(file, offset, _SENT)
            offset += len(line)
        return None

    def _set_aside(self, line: bytes) -> None:
        path = f"{self.path}.damaged"
        with open(path, "ab", opener=_private) as kept:
            kept.write(line)
            kept.flush()
            disk.sync(kept.fileno())
        log.warning("A line of the spool cannot be read, and was not sent. It is in %s.", path)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        import fcntl

        with open(self.path, "r+b", opener=_private) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                self._check_header(os.pread(file.fileno(), len(self._header), 0))
                yield file
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a fork shares it

    def _check_header(self, start: bytes) -> None:
        if self._header.startswith(start):
            return
        if start.startswith(MAGIC):
            raise SetupError(
                f"The spool {self.path} is not for the namespace `{self._namespace}`. "
                "Use the one in its first line, or another file."
            )
        raise SetupError(f"{self.path} is not a spool. Give the path of a new file.")


def parse_line(line: bytes) -> Request | None:
    """None for a line that is already sent, half written or damaged."""
    try:
        read = msgspec.json.decode(line, type=_Line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    texts = [command.encode() for command in read.commands]
    return Request(False, read.message_id, texts, [None] * len(texts), changes=True)


def _mend_last_line(file: BinaryIO) -> int:
    """Return the offset to append at. Drop a half-written line: its call never returned."""
    size = start = file.seek(0, io.SEEK_END)
    step = 1
    while start:
        block = os.pread(file.fileno(), min(step, start), max(start - step, 0))
        tail = len(block.rpartition(b"\n")[2])
        start, step = start - tail, 65536
        if tail < len(block):
            break
    if start == size:
        return size
    if parse_line(os.pread(file.fileno(), size - start, start)):
        _write(file, size, b"\n")
        return size + 1
    os.ftruncate(file.fileno(), start)
    return start


def _write(file: BinaryIO, offset: int, data: bytes) -> None:
    """Unbuffered, so that nothing is left to be written after a failure."""
    while data:
        written = os.pwrite(file.fileno(), data, offset)
        offset, data = offset + written, data[written:]


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        disk.sync(descriptor)
    finally:
        os.close(descriptor)
