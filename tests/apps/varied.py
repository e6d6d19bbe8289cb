"""Activities of every shape, with every hook around them."""

from __future__ import annotations

import asyncio
import atexit
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import msgspec
import pydantic

from dueline import App, Fail, RetryAfter, Run
from tests.support.journal import note

app = App()
SOON = {"attempts": 3, "backoff": "10ms"}


@app.on_start
def plain_start():
    asyncio.run(asyncio.sleep(0))
    note(event="on_start", kind="plain")


@app.on_start
async def async_start():
    note(event="on_start", kind="async", loop=id(asyncio.get_running_loop()))
    atexit.register(note, event="atexit")


@app.on_stop
async def async_stop():
    note(event="on_stop")


@app.on_stop
def failing_stop():
    sys.exit("this hook is broken")


@app.around
def wrap(run):
    note(run, event="before", thread=threading.get_ident())
    if "break-around" in run.tags:
        raise LookupError("this hook is broken")
    try:
        yield
    finally:
        note(run, event="after", thread=threading.get_ident())


@app.on_error
def failing_on_error(run, error):
    if "break-on-error" in run.tags:
        raise LookupError("this hook is broken")


@app.on_error
async def on_error(run, error):
    await asyncio.sleep(0.05)
    await asyncio.to_thread(note, run, event="on_error", error=type(error).__name__)


@app.activity
def plain(run: Run):
    note(run, thread=threading.get_ident())


@app.activity
async def awaited(run: Run[float | None]):
    note(run, thread=threading.get_ident(), loop=id(asyncio.get_running_loop()))
    await asyncio.sleep(run.payload or 0)
    note(run, event="end")


@app.activity
def takes_dataclass(run: Run[Order]):
    note(run, payload=repr(run.payload))


@app.activity
async def takes_struct(run: Run[Parcel]):
    note(run, payload=repr(run.payload))


@app.activity
def takes_models(run: Run[list[Invoice]]):
    note(run, payload=repr(run.payload))


@dataclass
class Line:
    price: Decimal


@dataclass
class Order:
    id: UUID
    placed: datetime
    lines: list[Line]


class Parcel(msgspec.Struct):
    order: Order
    note: str | None = None


class Invoice(pydantic.BaseModel):
    number: UUID
    total: Decimal


class Unprintable(Exception):
    def __str__(self):
        raise ValueError("no text")


class Mapped(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


ERRORS = {
    "ordinary": lambda: ValueError("it broke"),
    "fail": lambda: Fail("no such user"),
    "later": lambda: RetryAfter("700ms"),
    "nul": lambda: ValueError("a\0b"),
    "surrogate": lambda: ValueError("a\ud800b"),
    "huge": lambda: ValueError("x" * 20_000_000 + "the end"),
    "unprintable": Unprintable,
    "mapped": Mapped,
    "exit": lambda: SystemExit(3),
    "interrupt": KeyboardInterrupt,
    "cancelled": asyncio.CancelledError,
}


@app.activity
def raises(run: Run[str]):
    note(run, last=run.is_last_attempt)
    raise ERRORS[run.payload]()


@app.activity
async def raises_async(run: Run[str]):
    raises(run)


@app.activity
async def raises_in_a_task(run: Run[str]):
    await asyncio.create_task(raises_async(run))


@app.activity(name="decorated", retry=SOON)
def _decorated(run: Run[str]):
    raises(run)


@app.activity(timeout="200ms", retry=1)
def brief(run: Run[float]):
    note(run)
    time.sleep(run.payload)
    note(run, event="end")


@app.activity(queue="mail")
def mail(run: Run):
    note(run)


@app.activity
def uses_processes(run: Run[str]):
    context = multiprocessing.get_context(run.payload)
    with ProcessPoolExecutor(1, context) as pool:
        result = pool.submit(abs, -7).result()
    forked = context.Process(target=time.sleep, args=[20])
    forked.start()
    forked.terminate()
    forked.join()
    with subprocess.Popen(["sleep", "20"]) as program:
        program.terminate()
    note(run, result=result, codes=[forked.exitcode, program.returncode])
