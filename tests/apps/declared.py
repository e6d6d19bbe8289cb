"""An app whose version and declarations a test chooses."""

import json
import os

from dueline import App, Run
from tests.support.journal import note

app = App(name="shop", version=os.environ["TEST_VERSION"])


@app.activity
def report(run: Run):
    note(run, payload=run.payload)


for id, options in json.loads(os.environ["TEST_DECLARED"]).items():
    app.schedule(report, id=id, **options)
