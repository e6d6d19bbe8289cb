"""A file's checked commands, kept on disk as the messages that will carry them.

The same commands always make the same messages, with the same ids. The recorder applies a
message once, so an import can be run again wherever it stopped.
"""

import hashlib
import zlib
from collections.abc import Iterator
from typing import IO

import msgspec

from dueline._base import limits
from dueline._commands import Create, Pause
from dueline_services.files.reading import CheckedCommand

_BATCH_COMMANDS = 1_000
_BATCH_BYTES = limits.MIB // 2


class PlannedCommand(msgspec.Struct, array_like=True, gc=False):
    line: int
    text: bytes
    needs_id: bool


_steps = msgspec.msgpack.Decoder(list[PlannedCommand])


class Plan:
    def __init__(self, scratch: IO[bytes], name: str = "") -> None:
        """Under another `name`, the same commands make other messages."""
        self.count = 0
        self._scratch = scratch
        self._digest = hashlib.sha256(name.encode(errors="surrogateescape"))
        self._stored_sizes: list[int] = []
        self._batch: list[PlannedCommand] = []
        self._batch_bytes = 0
        self._just_created: str | None = None

    def add(self, checked: CheckedCommand) -> None:
        line, text, command = checked
        is_full = len(self._batch) >= _BATCH_COMMANDS or self._batch_bytes >= _BATCH_BYTES
        # One message is one transaction. Parted from its pause, an overdue schedule would run.
        if is_full and not (isinstance(command, Pause) and command.id == self._just_created):
            self._store()
        self._just_created = command.id if isinstance(command, Create) else None
        self._batch.append(
            PlannedCommand(line, text, isinstance(command, Create) and command.id is None)
        )
        self._batch_bytes += len(text)
        self._digest.update(text)
        self.count += 1

    def batches(self) -> Iterator[list[PlannedCommand]]:
        """The commands as they were read."""
        self._store()
        self._scratch.seek(0)
        for size in self._stored_sizes:
            yield _steps.decode(zlib.decompress(self._scratch.read(size)))

    def messages(self) -> Iterator[tuple[str, list[PlannedCommand]]]:
        """Each with its message id. Every schedule in them has an id."""
        for number, steps in enumerate(self.batches()):
            for position, step in enumerate(steps):
                if step.needs_id:  # so that, once the receipts are gone, a live one still `exists`
                    fields = msgspec.json.decode(step.text, type=dict[str, msgspec.Raw])
                    step.text = msgspec.json.encode({**fields, "id": self._name(number, position)})
            yield f"import-{self._name(number)}", steps

    def _name(self, *place: int) -> str:
        digest = self._digest.copy()
        digest.update(repr(place).encode())
        return digest.hexdigest()[:32]

    def _store(self) -> None:
        if self._batch:
            # The scratch folder may be in memory, or on the disk that the ledger is waiting for.
            stored = zlib.compress(msgspec.msgpack.encode(self._batch), level=1)
            self._stored_sizes.append(self._scratch.write(stored))
            self._batch, self._batch_bytes = [], 0
