import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dueline import Rejected
from dueline._base.names import Names
from dueline._commands import (
    Cancel,
    CancelTag,
    Due,
    Get,
    Reschedule,
    RetryRun,
    id_of,
    parse_command,
    split_message,
    wire,
)
from dueline._model.options import decode_options, encode_options
from dueline._model.retry_policy import Retry

NOW = 1_800_000_000 * 10**6
MIB = 1024 * 1024


def parse(command):
    text = command if isinstance(command, bytes) else json.dumps(command).encode()
    return parse_command(text, Names("ns"), NOW)


def run(**fields):
    return {"activity": "a"} | fields


def send(**fields):
    return {"message": {"exchange": "orders"} | fields}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def refusal(command):
    with pytest.raises(Rejected) as caught:
        parse(command)
    return caught.value


@pytest.mark.parametrize(
    ("command", "parsed"),
    [
        ({"op": "cancel", "id": "x", "tag": None}, Cancel("x")),
        ({"op": "cancel", "tag": "t"}, CancelTag("t")),
        ({"op": "reschedule", "id": "x", "at": 0}, Reschedule("x", Due(0))),
        ({"op": "reschedule", "id": "x", "delay": -5}, Reschedule("x", Due(None, 0))),
        ({"op": "retry", "id": "x", "run_id": "r"}, RetryRun("x", "r")),
        ({"op": "get", "id": "x", "v": 1}, Get("x")),
    ],
)
def test_each_op(command, parsed):
    assert parse(command) == parsed


def test_a_schedule_has_defaults():
    create = parse(run())
    assert (create.id, create.replace, create.queue) == (None, False, "default")
    assert (create.payload, create.due) == (b"null", None)


def test_a_schedule_keeps_all_its_fields():
    when = {"at": "2027-01-15 09:00", "timezone": "Europe/Berlin"}
    options = {"retry": {"attempts": 3, "backoff": "2s"}, "timeout": 5, "expires": "1m"}
    create = parse(run(id="x", if_exists="replace", tags=["b", "a", "b"], **when, **options))
    assert (create.id, create.replace, create.tags) == ("x", True, ["b", "a"])
    assert create.due == Due(NOW)
    assert create.options.retry == Retry(3, 2_000_000)
    assert (create.options.timeout_us, create.options.expires_us) == (5_000_000, 60_000_000)
    assert parse(run(retry=4)).options.retry == Retry(4)


def test_a_payload_is_kept_as_it_was_written():
    payload = b'{"b": 1.10, "a": [1e18, 123456789012345678901234567890, "\\u0000"]}'
    assert parse(b'{"activity": "a", "payload": %b}' % payload).payload == payload


REFUSALS = [
    (b"", "invalid_json", "empty"),
    (b'{"activity": ', "invalid_json", "not valid JSON"),
    (b"42", "invalid_json", "must be a JSON object"),
    (b'{"activity": "a", "payload": NaN}', "invalid_json", "NaN.*Use null"),
    (b'{"activity": "a", "payload": [1,-Infinity]}', "invalid_json", "Infinity"),
    (b'{"activity": "a", "payload": 1e999}', "invalid_field", "`payload`.*out of range"),
    (b'{"activity": "a", "payload": "\xff"}', "invalid_text", "not UTF-8"),
    (b'{"activity": "a", "payload": ' + b"[" * 10**5, "too_deep", "64 deep"),
    (run(payload="\ud800"), "invalid_text", "lone surrogate"),
    (run(id="\udc00"), "invalid_text", "lone surrogate"),
    (run(id="a\0"), "invalid_text", "`id`.*NUL.*Remove"),
    (run(tags=["a\0"]), "invalid_text", "`tags`.*NUL"),
    (run(queue="a\nb"), "invalid_text", "`queue`.*line break"),
    (run(id=""), "invalid_field", "`id` is empty"),
    (run(id=42), "invalid_field", "`id`.*expected `str`, got `int`"),
    (run(tags="a"), "invalid_field", "`tags`.*list of strings"),
    (run(headers={"a": 1}), "invalid_field", "`headers.*values are strings"),
    (run(if_exists="update"), "invalid_field", '`if_exists`.*"keep" or "replace"'),
    (run(retry=0), "invalid_field", "`retry.attempts`.*from 1"),
    (run(timeout=0), "invalid_duration", "`timeout`.*more than zero"),
    (run(delay="3000000d"), "invalid_time", "`delay`.*9999"),
    (run(at="2027-01-05T09:00:00"), "invalid_time", "`at`.*no offset.*`timezone`"),
    (run(at=1_800_000_000_000), "invalid_time", "`at`.*milliseconds"),
    (run(timezone="Europe/Berln"), "unknown_timezone", "`Europe/Berlin`"),
    (run(dealy=5), "unknown_field", "`dealy`.*`delay`"),
    (run(retry={"atempts": 5}), "unknown_field", "`retry.atempts`.*`attempts`"),
    (send(properties={"prority": 5}), "unknown_field", "`message.properties.prority`.*`priority`"),
    (run(v=2, novel=True), "unsupported_version", "`v` is 2.*Upgrade"),
    ({"op": "cancle"}, "unknown_op", "`op`.*`cancel`"),
    ({}, "missing_field", "`activity` or a `message`"),
    ({"op": "get"}, "missing_field", "`id`"),
    ({"op": "cancel"}, "missing_field", "`id` or a `tag`"),
    ({"op": "reschedule", "id": "x"}, "missing_field", "`at` or `delay`"),
    ({"message": {}}, "missing_field", "`exchange`"),
    ({"op": "cancel", "id": "x", "tag": "t"}, "conflicting_fields", "Keep one"),
    (run(at=0, delay=0), "conflicting_fields", "`at` and `delay`"),
    (run(**send()), "conflicting_fields", "`activity`.*`message`"),
    (send(body="", body_base64=""), "conflicting_fields", "`body` and `body_base64`"),
    (send(body_base64="é!"), "invalid_field", "`message.body_base64`.*padded"),
    (send(body={"a": 1}), "invalid_field", "`message.body`.*Give text"),
    (send(headers={"CC": ["q"]}), "forbidden_header", "`CC`.*Rename"),
    (send() | {"headers": {"BCC": "q"}}, "forbidden_header", "`BCC`"),
    (send(exchange="ns.commands"), "forbidden_target", "`message.exchange`"),
    (send(exchange="", routing_key="ns.work.a"), "forbidden_target", "`message.routing_key`"),
    (send(exchange="\n", routing_key="ns.work.a"), "invalid_text", "exchange`.*line break"),
    (send(properties={"reply_to": "ns.outcomes"}), "forbidden_target", "reply_to`"),
    (send(properties={"reply_to": "amq.rabbitmq.reply-to"}), "invalid_field", "reply_to`.*queue"),
    (send(properties={"user_id": "guest"}), "unknown_field", "user_id"),
    (send(properties={"expiration": "soon"}), "invalid_field", "expiration`.*whole number"),
    (send(properties={"delivery_mode": 1}), "invalid_field", "delivery_mode`.*persistent"),
]


@pytest.mark.parametrize(("command", "code", "says"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_a_refusal_says_what_is_wrong(command, code, says):
    with pytest.raises(Rejected, match=says) as caught:
        parse(command)
    assert caught.value.code == code


def test_a_name_that_only_shares_the_prefix_is_the_users():
    assert parse(send(exchange="ns.orders", routing_key="ns.commands")).options.message


LIMITS = {
    "payload": (2 * MIB, lambda n: run(payload="x" * (n - 2))),
    "body": (2 * MIB, lambda n: send(body="x" * n)),
    "body_base64": (2 * MIB, lambda n: send(body_base64=base64.b64encode(bytes(n)).decode())),
    "payload depth": (64, lambda n: run(payload=nested(n))),
    "id": (200, lambda n: run(id="é" * 99 + "x" * (n - 198))),
    "activity": (200, lambda n: run(activity="x" * n)),
    "queue": (200, lambda n: run(queue="x" * n)),
    "tag": (200, lambda n: run(tags=["x" * n])),
    "exchange": (200, lambda n: send(exchange="x" * n)),
    "tags": (32, lambda n: run(tags=[str(tag) for tag in range(n)])),
    "headers": (32 * 1024, lambda n: run(headers={"a": "x" * (n - len('{"a":""}'))})),
    "headers name": (200, lambda n: send(headers={"a": {"x" * n: 1}})),
    "headers depth": (16, lambda n: send(headers={"a": nested(n - 1)})),
    "headers number": (2**63 - 1, lambda n: send(headers={"a": n})),
    "routing_key": (255, lambda n: send(routing_key="x" * n)),
    "correlation_id": (255, lambda n: send(properties={"correlation_id": "x" * n})),
    "priority": (255, lambda n: send(properties={"priority": n})),
    "attempts": (1_000_000, lambda n: run(retry=n)),
}


@pytest.mark.parametrize("field", LIMITS)
def test_a_limit_is_allowed_and_one_more_is_not(field):
    limit, make = LIMITS[field]
    parse(make(limit))
    assert field.split()[0].removesuffix("_base64") in refusal(make(limit + 1)).message


@pytest.mark.parametrize(
    ("body", "texts", "is_array"),
    [
        (b"{}", [b"{}"], False),
        (b"", [b""], False),
        (b"[ ]", [], True),
        (b"\xef\xbb\xbf [{}, 1]\n", [b"{}", b"1"], True),
        (
            b'[{"a": NaN}, {"b": "],\\""}, {oops}]',
            [b'{"a": NaN}', b'{"b": "],\\""}', b"{oops}"],
            True,
        ),
        (b'["\xff", {},]', [b'"\xff"', b"{}", b""], True),
    ],
)
def test_splitting(body, texts, is_array):
    assert split_message(body) == (texts, is_array)


@pytest.mark.parametrize("body", [b"[", b"[{}", b'[{"a], {}]', b"[{}] {}", b"[{}}"])
def test_an_array_that_cannot_be_cut_is_refused_whole(body):
    with pytest.raises(Rejected, match="none of its commands"):
        split_message(body)


@pytest.mark.parametrize("element", [b"{}", b"NaN"])
def test_a_message_holds_ten_thousand_commands(element):
    assert len(split_message(b"[%b]" % b",".join([element] * 10_000))[0]) == 10_000
    with pytest.raises(Rejected, match="more than 10,000 commands"):
        split_message(b"[%b]" % b",".join([element] * 10_001))


def test_a_message_holds_fifteen_mebibytes():
    assert split_message(b"{}".ljust(15 * MIB)) == ([b"{}"], False)
    with pytest.raises(Rejected, match="Send several"):
        split_message(b"{}".ljust(15 * MIB + 1))


any_text = st.text(st.characters(exclude_categories=()), max_size=8)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)


def fields_of(shape, values):
    return st.dictionaries(st.sampled_from(shape.__struct_fields__), values, max_size=2)


near_commands = st.one_of(
    fields_of(wire.Schedule, any_json).map(lambda fields: run(**fields)),
    fields_of(wire.RetryPolicy, any_json).map(lambda fields: run(retry=fields)),
    fields_of(wire.Message, any_json).map(lambda fields: send(**fields)),
    fields_of(wire.Properties, any_json).map(lambda fields: send(properties=fields)),
    st.fixed_dictionaries({"op": st.sampled_from(list(wire.OPS)) | any_json, "id": any_json}),
)


def assert_storable_either_way(text):
    try:
        command = parse(text)
    except Rejected as error:
        assert b"\0" not in (error.message + (id_of(text) or "")).encode()
        assert len(error.message) < 500
    else:
        assert b"\0" not in (getattr(command, "id", None) or "").encode()
        if options := getattr(command, "options", None):
            assert decode_options(encode_options(options)) == options


@given(near_commands | any_json)
def test_any_json_is_a_command_or_rejected(value):
    assert_storable_either_way(json.dumps(value).encode())


@given(
    st.lists(near_commands, max_size=2), st.integers(0), st.integers(0, 3), st.binary(max_size=4)
)
def test_damaged_bytes_are_commands_or_rejected(commands, place, cut, noise):
    body = json.dumps(commands[0] if len(commands) == 1 else commands).encode()
    place %= len(body)
    try:
        texts, _ = split_message(body[:place] + noise + body[place + cut :])
    except Rejected as error:
        assert error.code == "invalid_json"
    else:
        for text in texts:
            assert_storable_either_way(text)


@given(st.binary())
def test_any_bytes_are_a_command_or_rejected(text):
    assert_storable_either_way(text)


@given(st.lists(any_json, max_size=4), st.sampled_from([[], [b"NaN"], [b'{"\xff" oops}']]))
def test_a_broken_element_leaves_the_others_whole(values, broken):
    texts = [json.dumps(value).encode() for value in values]
    texts[1:1] = broken
    assert split_message(b"[%b]" % b" ,\n".join(texts)) == (texts, True)
