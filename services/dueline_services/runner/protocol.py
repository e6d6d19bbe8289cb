"""What a runner and its workers say to each other, over a socket pair."""

import struct

import msgspec

from dueline._model.retry import Retry
from dueline._protocol.messages import Outcome, Pace, Pack, Work

LENGTH = struct.Struct("!I")


class _Frame(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


class Start(_Frame):
    """Run this pack's runs, one after another."""

    job: int
    pack: Pack


class Recall(_Frame):
    """The pack is slow after all. Give back the runs that have not started."""

    job: int
    if_slow_s: float = 0  # only if the attempt in progress has lasted this long


class Overdue(_Frame):
    """The run is long past its timeout, and this process will be replaced."""

    job: int


class CallErrorHooks(_Frame):
    """This run timed out in a process too stuck to call the `on_error` hooks. Call them here."""

    activity: str
    work: Work


class Ping(_Frame):
    """Answer if any healthy run could still finish in this process."""


class Stop(_Frame):
    pass


class ActivityInfo(_Frame):
    queue: str
    retry: Retry | None
    timeout_us: int | None


class Ready(_Frame):
    activities: dict[str, ActivityInfo]
    declaration: bytes | None


class StartFailed(_Frame):
    reason: str
    wrong_call: bool


class JobOutcomes(_Frame):
    job: int
    outcomes: list[Outcome]
    pace: Pace | None


class OverdueStack(_Frame):
    """Where an overdue run is."""

    job: int
    stack: str


class Pong(_Frame):
    pass


ToWorker = Start | Recall | Overdue | CallErrorHooks | Ping | Stop
FromWorker = Ready | StartFailed | JobOutcomes | OverdueStack | Pong
TO_WORKER = msgspec.msgpack.Decoder(ToWorker)
FROM_WORKER = msgspec.msgpack.Decoder(FromWorker)


def frame(message: ToWorker | FromWorker) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
