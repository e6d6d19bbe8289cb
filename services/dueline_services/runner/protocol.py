"""What a runner and its workers say to each other, over a socket pair."""

import struct

import msgspec

from dueline.formats import Outcome, Pace, Pack, Work
from dueline.retry import Retry

LENGTH = struct.Struct("!I")


class Said(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


class Start(Said):
    """Run this pack's runs, one after another."""

    job: int
    pack: Pack


class Recall(Said):
    """The pack is slow after all. Give back the runs that have not started."""

    job: int
    if_slow_s: float = 0  # only if the attempt in progress has lasted this long


class Overdue(Said):
    """The run is long past its timeout, and this process will be replaced."""

    job: int


class Lost(Said):
    """This run timed out in a process too stuck to call the `on_error` hooks. Call them here."""

    activity: str
    work: Work


class Ping(Said):
    """Answer if any healthy run could still finish in this process."""


class Stop(Said):
    pass


class Known(Said):
    queue: str
    retry: Retry | None
    timeout_us: int | None


class Hello(Said):
    activities: dict[str, Known]
    declaration: bytes | None


class Broken(Said):
    reason: str
    wrong_call: bool


class Progress(Said):
    job: int
    outcomes: list[Outcome]
    pace: Pace | None


class Stuck(Said):
    """Where an overdue run is."""

    job: int
    stack: str


class Pong(Said):
    pass


Order = Start | Recall | Overdue | Lost | Ping | Stop
News = Hello | Broken | Progress | Stuck | Pong
ORDERS = msgspec.msgpack.Decoder(Order)
NEWS = msgspec.msgpack.Decoder(News)


def frame(message: Order | News) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
