"""AMQP tables as JSON, and the commands that carry them."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pika.data
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dueline import Rejected
from dueline._base.names import Names
from dueline._commands import parse_command
from dueline._commands.message import to_wire
from dueline._commands.typed_headers import decode_fields, encode_fields


def parse(**message):
    return parse_command(json.dumps({"message": {"exchange": "e"} | message}).encode(), Names(), 0)


values = st.recursive(
    st.none()
    | st.booleans()
    | st.text()
    | st.binary()
    | st.integers(-(2**63), 2**63 - 1)
    | st.integers(-5, 5).map(pika.data.LongLong)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.builds(
        lambda n, k: Decimal(f"{n}e-{k}"), st.integers(-(2**31), 2**31 - 1), st.integers(0, 255)
    )
    | st.datetimes(datetime(1970, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["a", "é", "int8"]), inner),
    max_leaves=10,
)


@given(values)
def test_what_pika_writes_survives_json_byte_for_byte(value):
    pieces = []
    pika.data.encode_table(pieces, {"name": value})
    fields = b"".join(pieces)[4:]
    assert encode_fields(json.loads(json.dumps(decode_fields(fields)))) == fields


def test_a_message_written_back_as_a_command_is_the_same():
    first = parse(
        body_base64="/w==",
        headers={"a": {"int8": 1}},
        typed_headers={"b": {"int8": 1}},
        properties={"correlation_id": {"base64": "/wA="}, "expiration": 5},
    )
    assert parse(**to_wire(first.options.message, first.payload)) == first


@pytest.mark.parametrize(
    ("message", "code"),
    [
        *(
            ({"typed_headers": {"a": value}}, "invalid_field")
            for value in (
                {"int8": 128},
                {"int8": "1"},
                {"int9": 1},
                {"float": 1e300},
                {"decimal": 1.5},
                {"decimal": "9999999999"},
                {"bytes": "?"},
                {"table": []},
                {"int8": 1, "int16": 1},
                {},
                2**63,
            )
        ),
        ({"typed_headers": {"a": json.loads("[" * 16 + "]" * 16)}}, "too_deep"),
        ({"typed_headers": {"a": "x" * 20_000}, "headers": {"b": "x" * 20_000}}, "too_large"),
        ({"typed_headers": {"CC": ["queue"]}}, "forbidden_header"),
        ({"typed_headers": {"a": 1}, "headers": {"a": 1}}, "conflicting_fields"),
        ({"properties": {"type": {"base64": "AAAA" * 86}}}, "too_large"),
        ({"properties": {"reply_to": {"base64": "ZHVlbGluZS5jb21tYW5kcw=="}}}, "forbidden_target"),
    ],
    ids=lambda each: str(each)[:50],
)
def test_what_the_broker_could_not_take_is_rejected(message, code):
    with pytest.raises(Rejected) as caught:
        parse(**message)
    assert caught.value.code == code
