"""The app that runs both in a sandbox and on a real cluster."""

import asyncio
from dataclasses import dataclass

from dueline import App, Client, Fail, RetryAfter, Run
from tests.apps import basic
from tests.support.journal import note

app = App()
for shared in (basic.record, basic.countdown):
    app.activity(shared)
app.activity(retry={"attempts": 3, "backoff": "100ms"})(basic.flaky)


@dataclass
class Order:
    number: int


@app.activity
def typed(run: Run[Order]):
    note(run, number=run.payload.number)


@app.activity
def fails_at_first(run: Run):
    note(run)
    if run.attempt == 1:
        raise Fail("not this time")


@app.activity
def waits(run: Run[float]):
    note(run, last=run.is_last_attempt)
    if run.attempt == 1:
        raise RetryAfter(run.payload)


@app.activity
def cancels_itself(run: Run):
    receipt = run.client.cancel(run.schedule_id)
    note(run, outcome=receipt.outcome, in_flight=receipt.in_flight)
    raise RuntimeError("it would be retried")


@app.activity
def own_client(run: Run[str]):
    with Client() as client:
        client.schedule("record", id=run.payload)


@app.activity
async def relay(run: Run[str]):
    await asyncio.sleep(0)
    await run.async_client.schedule("record", "relayed", id=run.payload, delay="100ms")


@app.activity(timeout="100ms", retry=1)
async def hangs(run: Run):
    await asyncio.Event().wait()


@app.around
def wrap(run):
    note(run, event="before")
    try:
        yield
    finally:
        note(run, event="after")


@app.on_error
async def on_error(run, error):
    note(run, event="error", error=type(error).__name__)


app.schedule("record", "declared", id="nightly", cron="0 3 29 2 *")
