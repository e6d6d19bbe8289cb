"""Sends alerts to the log and the webhook, as often as the digest allows."""

import asyncio
import math

from dueline._base.log import log
from dueline._base.names import Names
from dueline_services.alerts.digest import Digest, Topic
from dueline_services.alerts.options import AlertOptions
from dueline_services.alerts.webhook import Webhook

_LAST_POSTS_S = 2


class Alerter:
    """An alerter outlives connections, so that a reconnect does not reset its rate limits."""

    def __init__(self, options: AlertOptions, names: Names) -> None:
        self.options = options
        self._namespace = names.namespace
        self._loop = asyncio.get_running_loop()
        self._digest = Digest(options.interval_s)
        self._webhook = Webhook(options.webhook) if options.webhook else None
        self._timer: asyncio.TimerHandle | None = None

    def alert(self, topic: Topic, example: str) -> None:
        self._digest.add(topic, example, self._loop.time())
        self._set_timer()

    async def __aenter__(self) -> "Alerter":
        return self

    async def __aexit__(self, *_: object) -> None:
        """Send the alerts that still wait, and give the webhook only a moment to take them."""
        self._send_due(math.inf)
        deadline = self._loop.time() + _LAST_POSTS_S
        while self._webhook and not self._webhook.is_idle and self._loop.time() < deadline:
            await asyncio.sleep(0.02)

    def _set_timer(self) -> None:
        next_at = self._digest.next_at
        if self._timer and self._timer.when() == next_at:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = (
            None if next_at is None else self._loop.call_at(next_at, self._send_due, next_at)
        )

    def _send_due(self, now: float) -> None:
        for text in self._digest.take(now):
            log.warning("ALERT %s", text)
            if self._webhook:
                self._webhook.post(f"Dueline ({self._namespace}): {text}")
        self._set_timer()
