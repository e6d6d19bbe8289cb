"""When a repeating schedule ticks. Every time is in microseconds since 1970."""

from dueline.recurrence.repeat import Repeat
from dueline.recurrence.ticks import Ticks

__all__ = ["Repeat", "Ticks"]
