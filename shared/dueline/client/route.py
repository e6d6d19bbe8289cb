"""Where a client's commands go, and by which clock."""

import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from dueline._base.durations import SECOND, Duration, parse_span
from dueline._base.names import Names
from dueline._base.settings import Settings
from dueline._broker import check_urls
from dueline.client.request import Request
from dueline.client.sender import Sender, Transport
from dueline.client.spool_file import SpoolFile
from dueline.client.spooler import Spooler

Answerer = Callable[[Request], bytes | None]
"""Stands in for the broker and the recorder: it applies a request and returns the answer."""


def _wall_clock_us() -> int:
    return time.time_ns() // 1000


def _random_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True, repr=False)
class Route:
    settings: Settings
    deadline_s: float = 0
    spool: SpoolFile | None = None
    now_us: Callable[[], int] = _wall_clock_us
    answerer: Answerer | None = None
    new_id: Callable[[], str] = _random_id

    @classmethod
    def find(
        cls,
        amqp_url: str | None,
        namespace: str | None,
        deadline: Duration,
        spool: str | os.PathLike[str] | None,
    ) -> Self:
        settings = Settings.find(amqp_url, namespace=namespace)
        if "DUELINE_AMQP_URL" in settings.environment():  # `session=` needs none
            check_urls(settings.amqp_urls)
        deadline_s = parse_span(deadline, "deadline") / SECOND
        if spool is None:
            return cls(settings, deadline_s)
        return cls(settings, deadline_s, SpoolFile(spool, settings.names.namespace).checked())

    @property
    def names(self) -> Names:
        return self.settings.names

    def transport(self) -> Transport:
        sender = Sender(self.settings.amqp_urls, self.names, self.deadline_s)
        return Spooler(sender, self.spool, self.deadline_s) if self.spool else sender


class Routed:
    """How either client is made."""

    def __init__(
        self,
        amqp_url: str | None = None,
        *,
        namespace: str | None = None,
        deadline: Duration = "10s",
        spool: str | os.PathLike[str] | None = None,
    ) -> None:
        self._follow(Route.find(amqp_url, namespace, deadline, spool))

    @classmethod
    def _over(
        cls,
        names: Names,
        now_us: Callable[[], int],
        answerer: Answerer,
        new_id: Callable[[], str] = _random_id,
    ) -> Self:
        """A client with no server. It calls `answerer` in place, with or without `session=`."""
        return cls._on(
            Route(Settings(names, None, None), now_us=now_us, answerer=answerer, new_id=new_id)
        )

    @classmethod
    def _on(cls, route: Route) -> Self:
        client = cls.__new__(cls)
        client._follow(route)
        return client

    def _follow(self, route: Route) -> None:
        self._route, self._names = route, route.names
