"""A file's checked commands, kept on disk as the messages that will carry them.

The same commands always make the same messages, with the same ids. The recorder applies a
message only once, so an import that stopped part-way can safely be run again.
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


_batch_decoder = msgspec.msgpack.Decoder(list[PlannedCommand])


class Plan:
    def __init__(self, scratch: IO[bytes], label: str = "") -> None:
        """With another `label`, the same commands get other ids and are applied again."""
        self.count = 0
        self._scratch = scratch
        self._digest = hashlib.sha256(label.encode(errors="surrogateescape"))
        self._stored_sizes: list[int] = []
        self._batch: list[PlannedCommand] = []
        self._batch_bytes = 0
        self._just_created: str | None = None

    def add(self, checked: CheckedCommand) -> None:
        line, text, command = checked
        is_full = len(self._batch) >= _BATCH_COMMANDS or self._batch_bytes >= _BATCH_BYTES
        # Keep a schedule and its pause in one message, or an overdue schedule could run between.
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
            yield _batch_decoder.decode(zlib.decompress(self._scratch.read(size)))

    def messages(self) -> Iterator[tuple[str, list[PlannedCommand]]]:
        """Each batch with its message id. A schedule that has no id is given one."""
        for number, batch in enumerate(self.batches()):
            for position, each in enumerate(batch):
                if each.needs_id:  # so that a much later import finds that it `exists`
                    fields = msgspec.json.decode(each.text, type=dict[str, msgspec.Raw])
                    each.text = msgspec.json.encode({**fields, "id": self._id_at(number, position)})
            yield f"import-{self._id_at(number)}", batch

    def _id_at(self, *place: int) -> str:
        digest = self._digest.copy()
        digest.update(repr(place).encode())
        return digest.hexdigest()[:32]

    def _store(self) -> None:
        if self._batch:
            # The scratch folder may be in memory, or on the disk that the ledger is waiting for.
            stored = zlib.compress(msgspec.msgpack.encode(self._batch), level=1)
            self._stored_sizes.append(self._scratch.write(stored))
            self._batch, self._batch_bytes = [], 0
