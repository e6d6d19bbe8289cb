"""Pydantic models to JSON and back. Pydantic is imported only by the application."""

import functools
from collections.abc import Callable
from typing import Any

MASK = b"**********"
"""What Pydantic writes in place of a secret."""

_USER_DATA = "default", "metadata", "expected", "members", "custom_error_context"
"""The keys of a core schema's node that hold the application's values, and no schema."""


def is_model(value: object) -> bool:
    return hasattr(value, "model_dump") and not isinstance(value, type)


@functools.lru_cache(maxsize=1024)
def reader(model: Any) -> Callable[[bytes], Any]:
    """Validates JSON as `model`, and also reads each field under the key that it is written with.

    By itself, a model skips the key of a `serialization_alias`, and gives the field its default.
    """
    read: Callable[[bytes], Any] = model.model_validate_json
    if not hasattr(model, "model_rebuild"):
        return read
    model.model_rebuild()  # does nothing if the model is complete
    schema = _with_written_keys(model.__pydantic_core_schema__)
    if schema == model.__pydantic_core_schema__:
        return read
    from pydantic_core import SchemaValidator

    # Older versions lack the option, and keep their own keys. Such a model is then refused.
    if "_use_prebuilt" not in (SchemaValidator.__text_signature__ or ""):
        return read
    return SchemaValidator(schema, _use_prebuilt=False).validate_json


def _with_written_keys(schema: Any) -> Any:
    """A copy of a core schema, in which every field has its written key as a last alias."""
    if type(schema) in (list, tuple):
        return type(schema)(map(_with_written_keys, schema))
    if type(schema) is not dict:
        return schema
    is_node = isinstance(schema.get("type"), str)  # or else the keys are names, as of fields
    copy = {
        key: value if is_node and key in _USER_DATA else _with_written_keys(value)
        for key, value in schema.items()
    }
    if copy.get("type") in ("model-fields", "typed-dict"):
        for name, field in copy["fields"].items():
            _add_written_key(field, name)
    elif copy.get("type") == "dataclass-field":
        _add_written_key(copy, copy["name"])
    return copy


def _add_written_key(field: dict[str, Any], name: str) -> None:
    alias = field.get("validation_alias", name)  # a key, a path, or a list of paths
    path = [alias] if isinstance(alias, str) else alias
    paths = path if isinstance(path[0], list) else [path]
    if (written := [field.get("serialization_alias", name)]) not in paths:
        field["validation_alias"] = [*paths, written]
