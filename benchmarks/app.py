"""Dueline's activities."""

import time

from benchmarks.starts import note
from dueline import App, Move, Run

app = App()


@app.activity
def tick(run: Run):
    note(int(run.schedule_id), run.due_at.timestamp())


@app.activity
def nap(run: Run[float]):
    note(int(run.schedule_id), run.due_at.timestamp())
    if run.payload:
        time.sleep(run.payload)


chain = app.workflow("chain", start="0")


@chain.activity(source="0", target=["0", "done"])
def step(run: Run[int]):
    note(run.payload, run.due_at.timestamp())
    return Move("0" if run.payload else "done", run.payload - 1)
