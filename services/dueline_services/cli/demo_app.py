"""The activities of `dueline demo`. Each says when it ran, and how late."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dueline import App, RetryAfter, Run

app = App()
RETRY_AFTER = timedelta(milliseconds=700)
_retry_due: dict[str, datetime] = {}


@dataclass
class Reminder:
    user: int


def _say(due_at: datetime, text: str) -> None:
    late_ms = (datetime.now(UTC) - due_at).total_seconds() * 1000
    print(f"  {late_ms:5.1f} ms late  {text}", flush=True)


@app.activity
def send_reminder(run: Run[Reminder]) -> None:
    _say(run.due_at, f"{run.schedule_id}: reminded user {run.payload.user}")


@app.activity
def charge_card(run: Run[None]) -> None:
    if run.attempt == 1:
        _say(run.due_at, f"{run.schedule_id}: attempt 1 failed, and asks for a retry in 0.7 s")
        _retry_due[run.id] = datetime.now(UTC) + RETRY_AFTER
        raise RetryAfter(RETRY_AFTER)
    _say(_retry_due.get(run.id, run.due_at), f"{run.schedule_id}: attempt {run.attempt} succeeded")
