"""Check a command's `message`, so that publishing it later cannot close the node's connection."""

import base64
from typing import Any

import msgspec

from dueline._base import limits
from dueline._base.names import DIRECT_REPLY, Names
from dueline._base.text import check_one_line, check_text, quoted, too_large
from dueline._commands import wire
from dueline._commands.typed_headers import encode_fields
from dueline._commands.values import check_headers, check_size
from dueline._model.options import Envelope
from dueline._views.schedules import body_fields
from dueline.errors import Rejected

_PERSISTENT = 2
_RANGES = {
    "priority": range(256),
    "timestamp": range(2**63),
    "expiration": range(315_360_000_001),  # RabbitMQ's limit: ten years of milliseconds
}


def parse_message(
    message: wire.Message, headers: dict[str, str], names: Names
) -> tuple[Envelope, bytes]:
    """The envelope and the body. The command's own `headers` travel with the message's."""
    exchange = check_text(message.exchange or "", "message.exchange", limits.NAME_BYTES)
    routing_key = check_text(
        message.routing_key or "", "message.routing_key", limits.SHORT_STRING_BYTES
    )
    if exchange:
        check_one_line(exchange, "message.exchange")
        check_not_own(exchange, "message.exchange", names)
    elif routing_key:
        check_not_own(routing_key, "message.routing_key", names)
    else:
        raise Rejected(
            "missing_field",
            "`message` has nowhere to go. Give an `exchange`, or a queue's name as `routing_key`.",
        )
    plain, typed = message.headers or {}, message.typed_headers or {}
    if plain:
        check_headers(headers | plain, "message.headers")
    if typed:
        _check_typed(typed, plain, headers)
    properties = _properties(message.properties, names) if message.properties else {}
    return Envelope(exchange, routing_key, plain, properties, typed), _body(message)


def to_wire(envelope: Envelope, body: bytes) -> dict[str, Any]:
    """The reverse of `parse_message`: the `message` field of a command."""
    fields: dict[str, Any] = msgspec.to_builtins(envelope)
    return fields | body_fields(body)


def check_not_own(name: str, field: str, names: Names) -> None:
    # RabbitMQ drops line breaks from names, so "a\n" would reach "a".
    if names.is_own(name.replace("\n", "").replace("\r", "")):
        raise Rejected(
            "forbidden_target",
            f"`{field}` is {quoted(name)}, one of Dueline's own exchanges or queues. "
            "Name one of yours.",
        )


def _check_typed(typed: dict[str, Any], plain: dict[str, Any], headers: dict[str, str]) -> None:
    if both := typed.keys() & plain.keys():
        raise Rejected(
            "conflicting_fields",
            f"{quoted(min(both))} is in both `message.headers` and `message.typed_headers`. "
            "Keep one.",
        )
    encode_fields(typed)
    # Flatten to text, or each type's name would count as a level of nesting.
    flat = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in typed.items()}
    check_headers(headers | plain | flat, "message.typed_headers")


def _body(message: wire.Message) -> bytes:
    if message.body_base64 is None:
        body = (message.body or "").encode()
    elif message.body is not None:
        raise Rejected(
            "conflicting_fields", "`message` has both `body` and `body_base64`. Keep one."
        )
    else:
        body = _from_base64(message.body_base64, "message.body_base64")
    check_size(body, "message.body")
    return body


def _from_base64(text: str, field: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise Rejected(
            "invalid_field", f"`{field}` is not base64: {error}. Use the standard alphabet, padded."
        ) from None


def _properties(given: wire.Properties, names: Names) -> dict[str, Any]:
    properties: dict[str, Any] = msgspec.to_builtins(given)
    if properties.pop("delivery_mode", _PERSISTENT) != _PERSISTENT:
        raise Rejected(
            "invalid_field",
            "`message.properties.delivery_mode` can only be 2: messages always go out persistent. "
            "Leave it out.",
        )
    for name, value in properties.items():
        field = f"message.properties.{name}"
        if isinstance(value, dict):
            if (size := len(_from_base64(value["base64"], field))) > limits.SHORT_STRING_BYTES:
                raise too_large(f"`{field}`", size, limits.SHORT_STRING_BYTES, "Shorten it.")
            continue
        if name not in _RANGES:
            check_text(value, field, limits.SHORT_STRING_BYTES)
            continue
        digits = str(value)
        if not (digits.isascii() and digits.isdigit() and int(digits[:30]) in _RANGES[name]):
            raise Rejected(
                "invalid_field",
                f"`{field}` is {quoted(value)}. "
                f"It must be a whole number from 0 to {_RANGES[name][-1]:,}.",
            )
    if given.expiration is not None:
        properties["expiration"] = check_text(
            str(given.expiration), "message.properties.expiration", 30
        )
    reply_to = given.reply_to
    if isinstance(reply_to, wire.Binary):
        reply_to = _from_base64(reply_to.base64, "reply_to").decode(errors="replace")
    if reply_to == DIRECT_REPLY:  # the broker would close the channel that carries it
        raise Rejected(
            "invalid_field",
            f"`message.properties.reply_to` is {quoted(DIRECT_REPLY)}, which works only on the "
            "channel that awaits the reply. Name a queue.",
        )
    if reply_to:
        check_not_own(reply_to, "message.properties.reply_to", names)
    return properties
