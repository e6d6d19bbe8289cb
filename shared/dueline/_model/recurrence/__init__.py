"""When a repeating schedule ticks. Every time is in microseconds since 1970."""

from dueline._model.recurrence.repeat import Repeat
from dueline._model.recurrence.ticks import Ticks
