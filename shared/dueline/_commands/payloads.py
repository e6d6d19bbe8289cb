"""Python values to JSON and back: JSON data, dataclasses, msgspec Structs and Pydantic models."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from dueline._base import limits
from dueline._base.text import lone_surrogate
from dueline._commands.explain import explain, not_finite, too_deep
from dueline._commands.values import leaves
from dueline.errors import Rejected

S = TypeVar("S", bound=msgspec.Struct)


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    # msgspec takes no subclasses of these, such as Django's safe strings or NumPy's floats.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _dump_floats(value: Any) -> Any:
    """Convert just enough to find the floats. Pydantic's JSON mode would hide NaN as null."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return _dump(value) if isinstance(value, float | Mapping) else ""


def _load(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    if isinstance(value, kind):
        return value
    raise TypeError(f"Dueline cannot make a {kind.__name__} from JSON")


_encoder = msgspec.json.Encoder(enc_hook=_dump)
_sorting_encoder = msgspec.json.Encoder(enc_hook=_dump, order="deterministic")


def encode(value: object, *, sort: bool = False) -> bytes:
    """A command's JSON, or `Rejected`. With `sort`, equal values give equal bytes anywhere."""
    try:
        text = (_sorting_encoder if sort else _encoder).encode(value)
        # The encoder writes NaN as null, which would silently change the payload.
        if b"null" in text:
            plain = msgspec.to_builtins(value, enc_hook=_dump_floats)
            for leaf in leaves(plain, "payload", limits.PAYLOAD_DEPTH + 1):
                if isinstance(leaf, float) and not math.isfinite(leaf):
                    raise not_finite("The command")
    except UnicodeEncodeError:
        raise lone_surrogate("The command") from None
    except (RecursionError, Rejected) as error:
        if isinstance(error, Rejected) and error.code != "too_deep":
            raise
        raise too_deep("`payload`", limits.PAYLOAD_DEPTH) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Rejected(
            "invalid_field",
            f"The command cannot be written as JSON: {error}. "
            "Use JSON data, a dataclass, a msgspec Struct or a Pydantic model.",
        ) from None
    return text


def convert(fields: Mapping[str, object], shape: type[S]) -> S:
    """Read a decorator's options through JSON, so that they meet the same checks as a command."""
    text = encode(fields)
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.ValidationError as error:
        raise explain(error, text, shape) from None


def decoder(annotation: Any) -> "msgspec.json.Decoder[Any]":
    """A decoder for a payload type. Its errors name the field that does not fit."""
    return msgspec.json.Decoder(annotation, dec_hook=_load)
