"""The basic activities, with a workflow and a declared schedule."""

from dueline import App, Run
from tests.apps import basic
from tests.support.journal import note

app = App(name="operated", version="1")
for each in (basic.quick, basic.gated, basic.flaky, basic.countdown):
    app.activity(each.function)
app.schedule("quick", every="1d", id="declared")

parcel = app.workflow("parcel", start="new")


@parcel.activity(source="new", target="packed")
@parcel.activity(source="packed", target="sent", on="go")
def move(run: Run):
    note(run, stage=run.stage)
