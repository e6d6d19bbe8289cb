"""Look inside a Python value, to name the field that an error is about."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import Any

import msgspec

from dueline._base.text import quoted
from dueline._commands.models import is_model

MISSING: Any = object()


def fields(value: Any) -> dict[str, Any] | None:
    """The fields of a record: a dataclass, a model or the like. None for any other value."""
    if is_model(value):
        extra, private = (getattr(value, f"__pydantic_{it}__", None) for it in ("extra", "private"))
        declared = getattr(type(value), "model_fields", vars(value))  # not a cached property
        own = {name: member for name, member in vars(value).items() if name in declared}
        return {**own, **(extra or {}), **(private or {})}
    if isinstance(value, msgspec.Struct):
        names = list(value.__struct_fields__)
    elif dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(type(value), "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__]
    else:
        return None
    return {name: getattr(value, name, MISSING) for name in names}


def members(value: Any, path: str) -> list[tuple[str, Any]]:
    """What a record or a collection holds, each with its path."""
    if (named := value if isinstance(value, Mapping) else fields(value)) is not None:
        return [(f"{path}.{key}".lstrip("."), member) for key, member in named.items()]
    if isinstance(value, list | tuple | deque):
        return [(f"{path}[{index}]", member) for index, member in enumerate(value)]
    if isinstance(value, Set):
        return [(f"{path}[{quoted(member)}]", member) for member in value]
    return []


def walk(value: object, path: str, seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """The value and all that it holds, innermost first. A field that is not written may loop."""
    seen = set() if seen is None else seen
    seen.add(id(value))
    for member_path, member in members(value, path):
        if id(member) not in seen:
            yield from walk(member, member_path, seen)
    yield path, value


def records(value: object, path: str) -> Iterator[tuple[str, Any]]:
    """The outermost records in a value."""
    if fields(value) is not None:
        yield path, value
    else:
        for member_path, member in members(value, path):
            yield from records(member, member_path)
