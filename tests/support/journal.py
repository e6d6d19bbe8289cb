"""A file to which activities add a line each, and from which tests read what happened."""

import json
import os
import time
from types import SimpleNamespace


def note(run=None, **facts):
    """Called in a runner. One short append is atomic, whichever process makes it."""
    facts = {"at": time.time(), "pid": os.getpid(), "event": "start"} | facts
    if run:
        facts = {
            "id": run.schedule_id,
            "run_id": run.id,
            "attempt": run.attempt,
            "due": run.due_at.timestamp(),
        } | facts
    descriptor = os.open(os.environ["TEST_JOURNAL"], os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, json.dumps(facts).encode() + b"\n")
    os.close(descriptor)


class Journal:
    def __init__(self, path):
        self.path = path
        path.touch()
        self._read_bytes = 0
        self._entries = []

    def entries(self, id=None, event="start"):
        """Each has the facts that were noted as attributes."""
        with self.path.open("rb") as file:
            file.seek(self._read_bytes)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self._read_bytes += len(whole)
        self._entries += (SimpleNamespace(**json.loads(line)) for line in whole.splitlines())
        return [
            entry
            for entry in self._entries
            if event in (None, entry.event) and id in (None, getattr(entry, "id", None))
        ]
