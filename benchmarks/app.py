"""The trivial activity of every load. It keeps its starts in memory until its process stops."""

import json
import os
import time
from pathlib import Path

from dueline import App, Run

app = App()
_starts = []


@app.activity
def tick(run: Run):
    _starts.append((run.schedule_id, time.time() - run.due_at.timestamp()))


@app.on_stop
def save():
    Path(os.environ["BENCH_FOLDER"], f"starts-{os.getpid()}.json").write_text(json.dumps(_starts))
