"""The application on both sides of an upgrade. It may use only what the release offers."""

import os
import time
from pathlib import Path

from dueline import App, Fail, RetryAfter
from tests.support.journal import note

app = App(name="shop", version="1.0")
QUEUES = ("default", "backlog", "paused", "limited")


def act(run):
    """The payload says how the first attempt goes."""
    note(run)
    if run.attempt == 1 and run.payload == "fail":
        raise Fail("Out of stock.")
    if run.attempt == 1 and run.payload == "retry":
        raise RetryAfter("1h")
    while run.payload == "linger" and not Path(f"{os.environ['TEST_JOURNAL']}.gate").exists():
        time.sleep(0.05)
    signal = run.signal and run.signal.payload
    note(run, event="done", given=[run.payload, list(run.tags), dict(run.headers), signal])


app.activity(act)
app.schedule("act", id="declared", cron="0 7 * * *", at="2400-01-01T00:00Z", timezone="Asia/Tokyo")

for queue in QUEUES:
    workflow = app.workflow(f"via_{queue}", start="new")
    workflow.activity(source="new", target="done", name=f"act_{queue}", queue=queue)(act)

order = app.workflow("order", start="placed")
order.activity(source="placed", target="paid", on="paid")(act)
order.activity(source="placed", target="dropped", after="20d", name="drop")(act)
order.activity(source="placed", every="10d", name="remind")(act)
order.activity(source="paid", target="shipped", on="packed")(act)
