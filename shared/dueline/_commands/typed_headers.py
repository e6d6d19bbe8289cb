"""AMQP field tables as JSON, and back, with no type lost. pika would widen and merge them.

A string, boolean, null, double or list is plain JSON. So is an int32, and an int64 that is too big
for 32 bits. Any other value is an object whose one key names its type: `{"int8": 5}`.
"""

import base64
import math
import re
import struct
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from dueline._base import limits
from dueline._base.text import check_name, quoted, suggestion
from dueline._commands.explain import not_finite, too_deep
from dueline.errors import Rejected

# Each with its tag in the table, and its format for `struct`.
_NUMBERS = {
    "int8": (b"b", ">b"),
    "uint8": (b"B", ">B"),
    "int16": (b"s", ">h"),
    "uint16": (b"u", ">H"),
    "int32": (b"I", ">i"),
    "uint32": (b"i", ">I"),
    "int64": (b"l", ">q"),
    "float": (b"f", ">f"),
    "double": (b"d", ">d"),
    "timestamp": (b"T", ">Q"),
}
_NUMBER_OF_TAG = {tag: kind for kind, (tag, _) in _NUMBERS.items()} | {b"L": "int64"}
_BINARY = {"bytes": b"x", "string_bytes": b"S"}
_TYPES = (*_NUMBERS, *_BINARY, "decimal", "table")
_DECIMAL = re.compile(r"(-?[0-9]{1,10})(?:\.([0-9]{1,255}))?")
_FIELD = "message.typed_headers"


def encode_fields(headers: Mapping[str, Any], depth: int = 1) -> bytes:
    """A table without its length. Raises `Rejected` for whatever the broker could not read."""
    pieces = []
    for name, value in headers.items():
        key = check_name(name, f"{_FIELD} (a name in it)").encode()
        try:
            pieces += [bytes([len(key)]), key, _encode(value, depth)]
        except (struct.error, ValueError, TypeError, OverflowError):
            raise Rejected(
                "invalid_field",
                f"`{_FIELD}` has {quoted(value)} for {quoted(name)}, which does not fit its type. "
                'Write, say, {"int8": 5}, {"decimal": "1.50"} or {"bytes": "AP8="}.',
            ) from None
    return b"".join(pieces)


def _encode(value: Any, depth: int) -> bytes:
    match value:
        case None:
            return b"V"
        case bool():
            return b"t" + bytes([value])
        case str():
            return b"S" + _sized(value.encode())
        case int() | float():
            return _encode_as(_plain_type(value), value, depth)
        case list():
            below = _deeper(depth)
            return b"A" + _sized(b"".join(_encode(item, below) for item in value))
    [(kind, inner)] = value.items()
    return _encode_as(kind, inner, depth)


def _encode_as(kind: str, value: Any, depth: int) -> bytes:
    if kind not in _TYPES:
        advice = suggestion(kind, _TYPES)
        raise Rejected("invalid_field", f"`{_FIELD}` names the type {quoted(kind)}. {advice}")
    if kind in _NUMBERS and math.isfinite(value):
        tag, layout = _NUMBERS[kind]
        return tag + struct.pack(layout, value)
    if kind in _BINARY:
        return _BINARY[kind] + _sized(base64.b64decode(value, validate=True))
    if kind == "table" and isinstance(value, dict):
        return b"F" + _sized(encode_fields(value, _deeper(depth)))
    if kind == "decimal" and (parts := _DECIMAL.fullmatch(value)):
        whole, fraction = parts.groups("")
        return b"D" + struct.pack(">Bi", len(fraction), int(whole + fraction))
    raise ValueError(kind)


def decode_fields(fields: bytes) -> dict[str, Any]:
    """The reverse of `encode_fields`."""
    try:
        return _Reader(fields, 1).table()
    except UnicodeDecodeError:
        raise Rejected("invalid_text", "A header's name is not UTF-8. Rename it.") from None
    except (KeyError, EOFError):
        raise Rejected("invalid_field", "The headers are not an AMQP table. Mend them.") from None


def untyped(value: Any) -> Any:
    """A typed value without the name of its type."""
    return next(iter(value.values())) if isinstance(value, dict) else value


class _Reader:
    def __init__(self, data: bytes, depth: int) -> None:
        self._data = data
        self._depth = depth
        self._offset = 0

    def table(self) -> dict[str, Any]:
        table = {}
        while self._offset < len(self._data):
            name = self._take(self._number(">B")).decode()
            table[name] = self._value()
        return table

    def array(self) -> list[Any]:
        array = []
        while self._offset < len(self._data):
            array.append(self._value())
        return array

    def _value(self) -> Any:
        match tag := self._take(1):
            case b"V":
                return None
            case b"t":
                return bool(self._number(">B"))
            case b"S":
                data = self._sized()
                try:
                    return data.decode()
                except UnicodeDecodeError:
                    return {"string_bytes": base64.b64encode(data).decode()}
            case b"x":
                return {"bytes": base64.b64encode(self._sized()).decode()}
            case b"D":
                scale, digits = self._number(">B"), self._number(">i")
                return {"decimal": format(Decimal(f"{digits}e-{scale}"), "f")}
            case b"A":
                return _Reader(self._sized(), _deeper(self._depth)).array()
            case b"F":
                return {"table": _Reader(self._sized(), _deeper(self._depth)).table()}
        kind = _NUMBER_OF_TAG[tag]
        if not math.isfinite(number := self._number(_NUMBERS[kind][1])):
            raise not_finite("A header")
        return number if kind == _plain_type(number) else {kind: number}

    def _sized(self) -> bytes:
        return self._take(self._number(">I"))

    def _number(self, layout: str) -> Any:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))[0]

    def _take(self, size: int) -> bytes:
        self._offset += size
        if self._offset > len(self._data):
            raise EOFError
        return self._data[self._offset - size : self._offset]


def _plain_type(number: float) -> str:
    """The type that pika gives a number in `headers`."""
    if isinstance(number, float):
        return "double"
    return "int32" if -(2**31) <= number < 2**31 else "int64"


def _deeper(depth: int) -> int:
    if depth == limits.HEADERS_DEPTH:
        raise too_deep("A header", limits.HEADERS_DEPTH)
    return depth + 1


def _sized(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data
