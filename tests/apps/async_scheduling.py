"""The basic app, and an async activity that schedules."""

from dueline import Run
from tests.apps.basic import app
from tests.support.journal import note

__all__ = ["app"]


@app.activity
async def hand_over(run: Run[str]):
    note(run)
    await run.async_client.schedule("quick", id=run.payload)
