"""The trivial activity of every load. It keeps its starts in memory until its process stops."""

import json
import os
import time
from pathlib import Path

from dueline import App, Move, Run

app = App()
_starts = []


@app.activity
def tick(run: Run):
    _starts.append((run.schedule_id, time.time() - run.due_at.timestamp()))


chain = app.workflow("chain", start="0")


@chain.activity(source="0", target=["0", "done"])
def step(run: Run[int]):
    _starts.append((run.schedule_id, time.time()))
    return Move("0" if run.payload else "done", run.payload - 1)


@app.on_stop
def save():
    Path(os.environ["BENCH_FOLDER"], f"starts-{os.getpid()}.json").write_text(json.dumps(_starts))
