"""What a runner and its workers say to each other, over a socket pair."""

import struct

import msgspec

from dueline._model.retry import Retry
from dueline._protocol.messages import Outcome, Pace, Pack, Work

LENGTH = struct.Struct("!I")


class Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


class Start(Message):
    """Run this pack's runs, one after another."""

    job: int
    pack: Pack


class Recall(Message):
    """The pack is slow after all. Give back the runs that have not started."""

    job: int
    if_slow_s: float = 0  # only if the attempt in progress has lasted this long


class Overdue(Message):
    """The run is long past its timeout, and this process will be replaced."""

    job: int


class Lost(Message):
    """This run timed out in a process too stuck to call the `on_error` hooks. Call them here."""

    activity: str
    work: Work


class Ping(Message):
    """Answer if any healthy run could still finish in this process."""


class Stop(Message):
    pass


class ActivityInfo(Message):
    queue: str
    retry: Retry | None
    timeout_us: int | None


class Hello(Message):
    activities: dict[str, ActivityInfo]
    declaration: bytes | None


class Broken(Message):
    reason: str
    wrong_call: bool


class Progress(Message):
    job: int
    outcomes: list[Outcome]
    pace: Pace | None


class Stuck(Message):
    """Where an overdue run is."""

    job: int
    stack: str


class Pong(Message):
    pass


ToWorker = Start | Recall | Overdue | Lost | Ping | Stop
FromWorker = Hello | Broken | Progress | Stuck | Pong
TO_WORKER = msgspec.msgpack.Decoder(ToWorker)
FROM_WORKER = msgspec.msgpack.Decoder(FromWorker)


def frame(message: ToWorker | FromWorker) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
