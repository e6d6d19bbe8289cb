"""The trivial activity of every system, and the reading of what it notes.

Each process writes to a mapped file of its own, so noting a start makes no system call, and the
harness can follow progress without asking the system that it measures.
"""

import functools
import mmap
import os
import struct
import threading
import time
from pathlib import Path
from typing import NamedTuple

_COUNT = struct.Struct("q")
_START = struct.Struct("qdd")
_MOST_STARTS = 4_000_000
_lock = threading.Lock()


class Start(NamedTuple):
    number: int
    due: float
    at: float


def note(number, due):
    at = time.time()
    with _lock:
        notes = _notes()
        [count] = _COUNT.unpack_from(notes)
        _START.pack_into(notes, _COUNT.size + count * _START.size, number, due, at)
        # pack_into would clear the count first, and a reader could see that.
        notes[: _COUNT.size] = _COUNT.pack(count + 1)


@functools.cache
def _notes():
    with Path(os.environ["BENCH_FOLDER"], f"starts-{os.getpid()}").open("w+b") as file:
        file.truncate(_COUNT.size + _MOST_STARTS * _START.size)
        return mmap.mmap(file.fileno(), 0)


def count(folder):
    return sum(noted for _, noted in _files(folder))


def read(folder):
    return [
        Start(*fields)
        for file, noted in _files(folder)
        for fields in _START.iter_unpack(file.read(noted * _START.size))
    ]


def _files(folder):
    for path in folder.glob("starts-*"):
        with path.open("rb") as file:
            if head := file.read(_COUNT.size):
                yield file, _COUNT.unpack(head)[0]
