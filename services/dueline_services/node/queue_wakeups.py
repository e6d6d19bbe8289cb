"""When the node should next look at each queue that has parked runs."""

import asyncio
from collections.abc import Mapping


class QueueWakeups:
    def __init__(self) -> None:
        self.wakes_us: dict[str, int] = {}
        self.is_stale = False  # the shards or the controls have changed, so look at every queue
        self.changed = asyncio.Event()

    def hear(self, wakes_us: Mapping[str, int]) -> None:
        """Look at these queues by these times."""
        for queue, wake_us in wakes_us.items():
            if wake_us < self.wakes_us.get(queue, wake_us + 1):
                self.wakes_us[queue] = wake_us
                self.changed.set()

    def rewind(self) -> None:
        self.is_stale = True
        self.changed.set()
