"""Activities that do not return in time. Each gives up by itself in the end."""

import asyncio
import ctypes
import subprocess
import time
from pathlib import Path

from dueline import App, Run
from tests.apps import basic
from tests.support.journal import note

app = App()
app.activity(basic.quick)
app.activity(basic.gated)
LONG_S = 90


@app.on_error
def on_error(run, error):
    note(run, event="on_error", error=type(error).__name__)


@app.activity
def hangs(run: Run):
    note(run)
    if run.attempt == 1:
        helper = subprocess.Popen(["sleep", str(LONG_S)])
        note(run, event="helper", helper=helper.pid)
        helper.wait()


@app.activity
def hogs(run: Run):
    helper = subprocess.Popen(["sleep", str(LONG_S)])
    note(run, helper=helper.pid)
    ctypes.PyDLL(None).sleep(LONG_S)  # PyDLL keeps the interpreter's lock


@app.activity
async def blocks_the_loop(run: Run):
    note(run)
    time.sleep(LONG_S)


@app.activity
async def gated_async(run: Run[dict]):
    note(run)
    while not Path(run.payload["gate"]).exists():
        await asyncio.sleep(0.01)
