"""The receipts of one call, in bounded memory however many they are."""

import bisect
import io
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import IO, Any, overload

import msgspec

from dueline.receipt import Receipt

_IN_MEMORY = 50_000
_pages = msgspec.msgpack.Decoder(list[Receipt])


class ReceiptLog:
    """Append-only. The first receipts stay in a list, and later ones go to a temporary file."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[Receipt] = []
        self._file: IO[bytes] | None = None
        self._starts: list[int] = []
        self._places: list[tuple[int, int] | bytes] = []
        self._open_page: tuple[int, list[Receipt]] = -1, []

    def extend(self, receipts: list[Receipt]) -> None:
        if self.count < _IN_MEMORY:
            self._first += receipts
        else:
            self._places.append(self._store(msgspec.msgpack.encode(receipts)))
            self._starts.append(self.count)
        self.count += len(receipts)

    def so_far(self) -> Sequence[Receipt]:
        return StoredReceipts(self) if self._starts else self._first.copy()

    def read(self, position: int) -> Receipt:
        if position < len(self._first):
            return self._first[position]
        number = bisect.bisect(self._starts, position) - 1
        open_number, page = self._open_page
        if number != open_number:
            page = _pages.decode(self._load(self._places[number]))
            self._open_page = number, page
        return page[position - self._starts[number]]

    def _store(self, page: bytes) -> tuple[int, int] | bytes:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                self._seeking = threading.Lock()
                weakref.finalize(self, self._file.close)
            with self._seeking:
                offset = self._file.seek(0, io.SEEK_END)
                return (offset, len(page)) if self._file.write(page) == len(page) else page
        except OSError:  # a full or read-only disk must not stop the commands
            return page

    def _load(self, place: tuple[int, int] | bytes) -> bytes:
        if isinstance(place, bytes):
            return place
        assert self._file
        with self._seeking:
            self._file.seek(place[0])
            return self._file.read(place[1])


class StoredReceipts(Sequence[Receipt]):
    """The receipts of a call that are partly on disk. Reads like a list."""

    def __init__(self, log: ReceiptLog) -> None:
        self._log, self._positions = log, range(log.count)

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Receipt: ...

    @overload
    def __getitem__(self, index: slice) -> list[Receipt]: ...

    def __getitem__(self, index: int | slice) -> Receipt | list[Receipt]:
        if isinstance(index, slice):
            return [self._log.read(position) for position in self._positions[index]]
        return self._log.read(self._positions[index])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | StoredReceipts):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)

    def __repr__(self) -> str:
        return f"<{len(self):,} receipts>"
