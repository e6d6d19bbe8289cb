"""A first app. In this folder, run `dueline dev quickstart:app`, then `python quickstart.py`."""

from dataclasses import dataclass

from dueline import App, Client, Run

app = App()


@dataclass
class Reminder:
    user: int


@app.activity(retry=5, timeout="30s")
def send_reminder(run: Run[Reminder]) -> None:
    print(f"Reminding user {run.payload.user}, as was due at {run.due_at:%H:%M:%S} UTC")


if __name__ == "__main__":
    with Client() as client:
        receipt = client.schedule(send_reminder, Reminder(user=42), delay="2s")
    print(f"Scheduled {receipt.id}")
    print(f"Watch the runner's output, or run: dueline show {receipt.id}")
