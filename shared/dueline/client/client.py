"""The client: one method for each op."""

import time
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, Unpack

from dueline.activity import Activity, RetryOption
from dueline.broker import check_urls
from dueline.client.background import Background
from dueline.client.repeat import RepeatOptions, repeat_field
from dueline.client.request import Receipt, Request, message_target, prepare
from dueline.client.sender import Sender
from dueline.durations import SECOND, Duration, parse_span
from dueline.errors import Rejected, SendError
from dueline.settings import Settings
from dueline.times import Time

IfExists = Literal["keep", "replace"]


class Client:
    """Sends commands to RabbitMQ. One is enough for a program: it is safe across threads and fork.

    A call keeps trying, on each URL in turn, until `deadline` has passed. Then it raises `NotSent`,
    `Unconfirmed` or `NoAnswer`. A command that breaks a rule raises `Rejected` before it is sent.
    """

    def __init__(
        self,
        amqp_url: str | None = None,
        *,
        namespace: str | None = None,
        deadline: Duration = "10s",
    ) -> None:
        settings = Settings.find(amqp_url, namespace=namespace)
        urls, names = settings.amqp_urls, settings.names
        check_urls(urls)
        deadline_s = parse_span(deadline, "deadline") / SECOND
        self._names = names
        self._background = Background(lambda: Sender(urls, names, deadline_s))
        weakref.finalize(self, self._background.close, wait=False).atexit = False

    def schedule(
        self,
        activity: Activity[Any, Any] | str,
        payload: object = None,
        *,
        id: str | None = None,
        at: Time | None = None,
        delay: Duration | None = None,
        timezone: str | None = None,
        if_exists: IfExists | None = None,
        queue: str | None = None,
        tags: Collection[str] | None = None,
        headers: Mapping[str, str] | None = None,
        retry: RetryOption | None = None,
        timeout: Duration | None = None,
        expires: Duration | None = None,
        wait: bool = False,
        **repeat: Unpack[RepeatOptions],
    ) -> Receipt:
        """Run an activity `at` a time, after a `delay`, or now. `every` or `cron` repeats it."""
        return self._send(
            wait,
            activity=activity,
            payload=payload,
            id=id,
            at=at,
            delay=delay,
            timezone=timezone,
            if_exists=if_exists,
            queue=queue,
            tags=tags,
            headers=dict(headers) if isinstance(headers, Mapping) else headers,
            retry=retry,
            timeout=timeout,
            expires=expires,
            repeat=repeat_field(repeat),
        )

    def send_later(
        self,
        exchange: str,
        routing_key: str,
        body: bytes | str = b"",
        *,
        id: str | None = None,
        at: Time | None = None,
        delay: Duration | None = None,
        timezone: str | None = None,
        if_exists: IfExists | None = None,
        tags: Collection[str] | None = None,
        headers: Mapping[str, Any] | None = None,
        properties: Mapping[str, Any] | None = None,
        retry: RetryOption | None = None,
        expires: Duration | None = None,
        wait: bool = False,
        **repeat: Unpack[RepeatOptions],
    ) -> Receipt:
        """Publish a message later. With `wait`, its exchange must exist now."""
        return self._send(
            wait,
            message=message_target(exchange, routing_key, body, headers, properties),
            id=id,
            at=at,
            delay=delay,
            timezone=timezone,
            if_exists=if_exists,
            tags=tags,
            retry=retry,
            expires=expires,
            repeat=repeat_field(repeat),
        )

    def schedule_many(
        self, commands: Iterable[Mapping[str, Any]], *, wait: bool = False
    ) -> list[Receipt]:
        """Send commands in bulk and in order, each a dict of the wire's fields.

        All are checked first: if one is `Rejected`, none is sent.
        """
        return self._deliver(prepare(commands, self._names, _now_us(), wait=wait, many=True))

    def cancel(
        self, id: str | None = None, *, tag: str | None = None, wait: bool = True
    ) -> Receipt:
        """Cancel one schedule, or all that carry `tag`."""
        return self._send(wait, op="cancel", id=id, tag=tag)

    def reschedule(
        self,
        id: str,
        *,
        at: Time | None = None,
        delay: Duration | None = None,
        timezone: str | None = None,
        wait: bool = True,
    ) -> Receipt:
        """Move a schedule whose run has not gone out."""
        return self._send(wait, op="reschedule", id=id, at=at, delay=delay, timezone=timezone)

    def pause(self, id: str, *, wait: bool = True) -> Receipt:
        """Hold a schedule until it is resumed. A run that is out finishes."""
        return self._send(wait, op="pause", id=id)

    def resume(self, id: str, *, wait: bool = True) -> Receipt:
        """A repeating schedule goes on from its next tick; the pause is not replayed."""
        return self._send(wait, op="resume", id=id)

    def trigger(self, id: str, *, wait: bool = True) -> Receipt:
        """Run it now. A repeating schedule keeps its times."""
        return self._send(wait, op="trigger", id=id)

    def retry(self, id: str, *, run_id: str | None = None, wait: bool = True) -> Receipt:
        """Run a failed run again, under the same run id."""
        return self._send(wait, op="retry", id=id, run_id=run_id)

    def get(self, id: str) -> Receipt:
        """The receipt's `schedule` is what `dueline show --json` prints."""
        return self._send(True, op="get", id=id)

    def resend(self, error: SendError) -> list[Receipt]:
        """Finish the call that raised `error`. Within a day, nothing is applied twice."""
        try:
            return [*error.receipts, *self._deliver(error.unfinished)]
        except SendError as again:
            again.receipts = [*error.receipts, *again.receipts]
            raise

    def close(self) -> None:
        """Close the connection. A later call opens another."""
        self._background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, wait: bool, **fields: object) -> Receipt:
        return self._deliver(prepare([fields], self._names, _now_us(), wait=wait, many=False))[0]

    def _deliver(self, requests: Sequence[Request]) -> list[Receipt]:
        receipts = self._background.call(lambda sender: sender.send(requests))
        for position, receipt in enumerate(receipts):
            if receipt.outcome == "rejected":
                message = receipt.message or ""
                if len(receipts) > 1:
                    message = f"Command {position}: {message} The others were applied."
                raise Rejected(receipt.code or "", message)
        return receipts


def _now_us() -> int:
    return time.time_ns() // 1000
