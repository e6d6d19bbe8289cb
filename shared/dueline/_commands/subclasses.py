"""Subclasses of the standard types, such as Pendulum's times, which msgspec does not know."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec


def _datetime(kind: Any, value: datetime) -> Any:
    day, clock = (value.year, value.month, value.day), (value.hour, value.minute, value.second)
    return kind(*day, *clock, value.microsecond, tzinfo=value.tzinfo, fold=value.fold)


def _time(kind: Any, value: time) -> Any:
    return kind(value.hour, value.minute, value.second, value.microsecond, tzinfo=value.tzinfo)


def _timedelta(kind: Any, value: timedelta) -> Any:
    span = timedelta.__pos__(value)  # a subclass may give `seconds` another meaning
    return kind(days=span.days, seconds=span.seconds, microseconds=span.microseconds)


def _copy(kind: Any, value: object) -> Any:
    return kind(value)


# How to make a value again as another `kind`. A datetime is a date too, so it comes first.
_CASTS: dict[type, Callable[[Any, Any], Any]] = {
    str: lambda kind, value: kind(str.__str__(value)),
    datetime: _datetime,
    date: lambda kind, value: kind(value.year, value.month, value.day),
    time: _time,
    timedelta: _timedelta,
    UUID: lambda kind, value: kind(int=value.int),
    **dict.fromkeys([int, float, Decimal, bytes, dict, list, tuple, set, frozenset], _copy),
}


def to_standard(value: object) -> Any:
    """An equal value of the standard type, or `TypeError`."""
    if isinstance(value, Mapping):
        return dict(value)
    base = _base(type(value))
    if type(value) is base:  # msgspec asks about these only as the keys of a dict
        raise TypeError(f"a {base.__name__} cannot be a key")
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        raise TypeError(f"a {base.__name__} cannot hold the nanoseconds of {value}")
    return _CASTS[base](base, value)


def from_json(kind: type, data: object) -> Any:
    """JSON data as an instance of `kind`."""
    base = _base(kind)
    return _CASTS[base](kind, msgspec.convert(data, base))


def _base(kind: type) -> type:
    for base in _CASTS:
        if issubclass(kind, base):
            return base
    raise TypeError(f"{kind.__name__} has no JSON form")
