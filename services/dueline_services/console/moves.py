"""The time typed for a move, and how it is understood."""

import time
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from fastapi import Depends

from dueline._base.durations import SECOND, parse_duration
from dueline._base.times import check_range, format_time, parse_time, parse_zone
from dueline.errors import Rejected
from dueline_services.console.commands import ONE_TIME


class Preview(NamedTuple):
    at: str | None = None
    mistake: str | None = None


@dataclass
class Move:
    at: str = ""
    delay: str = ""
    zone: str = "UTC"  # the one that the field's label named

    def preview(self) -> Preview:
        """A delay becomes an instant here, so that what is confirmed is what was shown."""
        at, delay = self.at.strip(), self.delay.strip()
        if bool(at) == bool(delay):
            return Preview(mistake=ONE_TIME)
        try:
            if at:
                return Preview(format_time(parse_time(at, "at", parse_zone(self.zone))))
            due_us = int(time.time()) * SECOND + parse_duration(delay, "delay")
            return Preview(format_time(check_range(due_us, "delay", delay)))
        except Rejected as error:
            return Preview(mistake=error.message)


MoveQuery = Annotated[Move, Depends()]
