"""Workflows for the tests. A task's payload says what each activity is to do."""

import asyncio
import time
from pathlib import Path

from dueline import App, Fail, Move, Run
from tests.support.journal import note

app = App()
QUICKLY = {"attempts": 2, "backoff": "50ms"}


def act(run):
    signal = run.signal and [run.signal.name, run.signal.payload]
    note(run, activity=run.activity, stage=run.stage, signal=signal, payload=run.payload)
    plan = (run.payload or {}).get(run.activity, {})
    while "gate" in plan and not Path(plan["gate"]).exists():
        time.sleep(0.01)
    if run.attempt <= plan.get("fail", 0):
        raise RuntimeError("failed as asked")
    if plan.get("give_up"):
        raise Fail("gave up as asked")
    return Move(**plan["move"]) if "move" in plan else plan.get("return")


order = app.workflow("order", start="placed")


@order.activity(source="placed", target=["paid", "declined"], on_failure="declined", retry=QUICKLY)
def charge(run: Run):
    return act(run) or Move("paid")


@order.activity(source="paid", target="shipped", on="packed", retry=QUICKLY)
def ship(run: Run):
    return act(run)


@order.activity(source="paid", target="refunded", after="1400ms")
async def refund(run: Run):
    await asyncio.sleep(0)
    return act(run)


@order.activity(source="paid", every="400ms", retry=1)
def remind(run: Run):
    return act(run)


review = app.workflow("review", start="draft")


@review.activity(source="draft", target="submitted", on="submit")
@review.activity(source="submitted", target="draft", on="reject")
@review.activity(source="submitted", target="approved", on="approve")
@review.activity(source="approved", target="published")
@review.activity(source=["draft", "approved"], target="withdrawn", on="withdraw")
def step(run: Run):
    return act(run)


line = app.workflow("line", start="a")


@line.activity(source="a", target="b")
@line.activity(source="b", target="c", after="200ms")
@line.activity(source="c", target="d", on="go")
@line.activity(source="d", target=["even", "odd"])
def count(run: Run[dict]):
    note(run, stage=run.stage)
    payload = run.payload | {"path": run.payload["path"] + run.stage}
    last = ("even", "odd")[payload["n"] % 2]
    return Move(last if run.stage == "d" else None, payload)


race = app.workflow("race", start="open")


@race.activity(source="open", target="signalled", on="go")
@race.activity(source="open", target="timed_out", after="2s")
def finish(run: Run):
    note(run, signalled=bool(run.signal))


waiting = app.workflow("waiting", start="open")
waiting.activity(source="open", target="done", on="go")(finish)
waiting.activity(source="open", target="timed_out", after="3d")(finish)

reminded = app.workflow("reminded", start="open")
reminded.activity(source="open", every="1d")(remind)
reminded.activity(source="open", target="timed_out", after="3d")(finish)
