"""A bad input harms only itself."""

import base64
import json
import uuid

import pika.data
import pytest

from tests.support.waiting import wait_until

MIB = 1024 * 1024


def written(fields):
    return b'{"activity": "record", %b}' % fields


BAD = [
    (b'{"activity": "record" "id": oops}', "invalid_json"),
    (b"null", "invalid_json"),
    (written(b'"payload": NaN'), "invalid_json"),
    (written(b'"delay": Infinity'), "invalid_json"),
    (written(b'"payload": "\xff\xfe"'), "invalid_text"),
    (written(b'"id": "a\\u0000"'), "invalid_text"),
    (written(b'"id": "a\0"'), "invalid_json"),
    (written(b'"tags": ["\\u0000"]'), "invalid_text"),
    (written(b'"id": "\\ud800"'), "invalid_text"),
    (written(b'"payload": {"\\udfff": 1}'), "invalid_text"),
    (written(b'"\\u0000": 1'), "unknown_field"),
    (written(b'"if_exists": "\\u0000"'), "invalid_field"),
    (written(b'"at": "0300-01-01T00:00:00Z"'), "invalid_time"),
    (written(b'"at": "10000-01-01T00:00:00Z"'), "invalid_time"),
    (written(b'"at": 1e18'), "invalid_time"),
    (written(b'"delay": 1e18'), "invalid_duration"),
    (written(b'"payload": "%b"' % (b"x" * 2 * MIB)), "too_large"),
    (written(b'"payload": %b' % (b"[" * 65 + b"]" * 65)), "too_deep"),
    (written(b'"payload": %b' % (b"[" * 50_000 + b"]" * 50_000)), "too_deep"),
    (written(b'"v": 2'), "unsupported_version"),
]


@pytest.fixture(autouse=True)
def no_process_is_harmed(running):
    before = [len(role.log) for role in running.roles]
    yield
    assert running.raw.ask({"op": "get", "id": "nothing"})["outcome"] == "not_found"
    for role, start in zip(running.roles, before, strict=True):
        assert role.running, role.log
        assert "Traceback" not in role.log[start:]
        assert " ready" not in role.log[start:]  # it would say so again after a reconnect


def good(**fields):
    return {"id": uuid.uuid4().hex, "activity": "record"} | fields


def assert_each_runs_once(cluster, commands):
    ids = sorted(command["id"] for command in commands)

    def started():
        return sorted(start.id for start in cluster.journal.entries() if start.id in ids)

    wait_until(lambda: len(started()) >= len(ids))
    assert started() == ids


def rejected(cluster, count):
    """The latest rejections, oldest first, each with its `bytes`."""
    rows = cluster.cli_json("rejected", "--limit", str(count))[::-1]
    for row in rows:
        row["bytes"] = (
            row["body"].encode() if "body" in row else base64.b64decode(row["body_base64"])
        )
    return rows


@pytest.mark.parametrize("as_array", [True, False], ids=["in one array", "as messages"])
def test_each_bad_command_is_rejected_alone_with_its_bytes(running, as_array):
    commands = [good() for _ in range(99)]
    texts = [json.dumps(command).encode() for command in commands]
    for number, (text, _) in enumerate(BAD):
        texts.insert(number * 5 + 1, text)

    if as_array:
        answers = running.raw.ask(b"[%b]" % b",".join(texts))
    else:
        for text in texts:
            running.raw.publish(text, reply_to=running.raw.reply_to)
        answers = [json.loads(running.raw.replies.get(timeout=30).body) for _ in texts]

    assert_each_runs_once(running, commands)
    assert [each.get("code") for each in answers] == [dict(BAD).get(text) for text in texts]
    rows = rejected(running, len(BAD))
    assert [(row["bytes"], row["code"]) for row in rows] == BAD
    assert [row["message"] for row in rows] == [a["message"] for a in answers if "code" in a]


def test_odd_but_valid_commands_are_kept_intact(running):
    payloads = ["a\0b", {"\0": "😀"}, 1e18, 10**30, json.loads("[" * 64 + "]" * 64)]
    commands = [good(payload=payload, headers={"h": "\0"}) for payload in payloads]
    running.raw.ask(b"\xef\xbb\xbf" + json.dumps(commands).encode())

    for command in commands:
        [start] = running.wait_for_starts(1, command["id"])
        assert (start.payload, start.headers) == (command["payload"], {"h": "\0"})
        assert running.show(command["id"])["payload"] == command["payload"]


def test_the_extremes_of_time_are_kept(running):
    last = good(at="9999-12-31T23:59:59.999999Z")
    first = good(at=0, timeout="3660000d", expires="3660000d", retry={"backoff": "3660000d"})
    running.raw.ask([last, first])

    running.wait_for_state(first["id"], "succeeded")
    view = running.show(last["id"])
    assert (view["state"], view["due_at"]) == ("scheduled", last["at"])


def test_one_id_several_times_in_an_array_applies_in_order(running):
    first = good(payload=1)
    cancel = {"op": "cancel", "id": first["id"]}
    replace = first | {"payload": 4, "if_exists": "replace"}
    answers = running.raw.ask([first, first | {"payload": 2}, cancel, first, replace])

    outcomes = [answer["outcome"] for answer in answers]
    assert outcomes == ["scheduled", "exists", "cancelled", "scheduled", "replaced"]
    running.wait_for_state(first["id"], "succeeded")
    assert [start.payload for start in running.journal.entries(first["id"])] == [4]


def test_an_empty_array_an_empty_body_and_a_cut_array(running):
    cut = json.dumps([good(), good()]).encode()[:-5]
    assert running.raw.ask([]) == []
    assert running.raw.ask(b"")["code"] == "invalid_json"
    assert running.raw.ask(cut)["code"] == "invalid_json"
    assert [row["bytes"] for row in rejected(running, 2)] == [b"", cut]


def test_ten_thousand_commands_and_not_one_more(running):
    commands = [good(delay="1d") for _ in range(10_001)]
    assert running.raw.ask(commands)["code"] == "too_large"
    answers = running.raw.ask(commands[1:])
    assert [(a["id"], a["outcome"]) for a in answers] == [
        (command["id"], "scheduled") for command in commands[1:]
    ]


def test_a_reply_to_of_duelines_own_is_rejected_and_not_answered(running):
    names = running.settings.names
    own = [names.commands, names.outcomes, names.work("default")]
    commands = [good() for _ in own]
    for command, queue in zip(commands, own, strict=True):
        running.raw.publish(command, reply_to=queue)

    answers = running.raw.ask([{"op": "get", "id": command["id"]} for command in commands])
    assert {answer["outcome"] for answer in answers} == {"not_found"}
    assert [(row["id"], row["code"]) for row in rejected(running, 3)] == [
        (command["id"], "forbidden_target") for command in commands
    ]


@pytest.mark.parametrize(
    "properties",
    [
        {"reply_to": "no-such-queue"},
        {"reply_to": "amq.rabbitmq.reply-to."},
        {"reply_to": "amq.rabbitmq.reply-to.nonsense"},
        {"reply_to": "amq.rabbitmq.reply-to.bm9uc2Vuc2U=.bm9uc2Vuc2U="},
        {"reply_to": b"\xff\xfe"},
        {"message_id": b"\xff\0"},
        {"type": "dueline.barrier"},
    ],
    ids=str,
)
def test_odd_properties_cost_nobody_a_run_or_an_answer(running, properties):
    before, odd, after = good(), good(), good()
    running.raw.publish(before, reply_to=running.raw.reply_to)
    running.raw.publish(odd, **properties)
    running.raw.publish(after, reply_to=running.raw.reply_to)

    answered = set()
    while not {before["id"], after["id"]} <= answered:
        answered.add(json.loads(running.raw.replies.get(timeout=30).body).get("id"))
    assert_each_runs_once(running, [before, odd, after])


def test_ids_that_are_not_utf8_still_correlate_and_deduplicate(running):
    reply_to, replies = running.raw.listen()
    command = [good(), {"oops": 1}]
    for _ in range(2):
        running.raw.publish(
            command, reply_to=reply_to, message_id=b"\xff\0", correlation_id=b"\xfe"
        )
        reply = replies.get(timeout=30)
        assert reply.properties.correlation_id == b"\xfe"
        assert [answer["outcome"] for answer in json.loads(reply.body)] == ["scheduled", "rejected"]
    assert rejected(running, 1)[0]["message_id"] == "\\xff\\x00"


def test_amqp_headers_too_deep_for_pika_do_not_lose_the_command(running, monkeypatch):
    monkeypatch.setattr(pika.data, "_MAX_FIELD_NESTING_DEPTH", 100)
    headers = {"deep": json.loads("[" * 40 + "]" * 40)}
    command = good()
    for _ in range(2):
        answer = running.raw.ask(command, headers=headers, message_id="deep")
        assert answer["outcome"] == "scheduled"
    assert_each_runs_once(running, [command])


def test_garbage_on_the_inner_queues_is_kept_as_a_rejection(running):
    names = running.settings.names
    queues = [names.outcomes, names.work("default")]
    garbage = [b"", b"\x01", b"\x01\xc1", b"\x01" + b"\x91" * 5000, b'{"activity": "record"}']
    count = "select count(*) from {ns}.rejections where code = 'unreadable'"
    for queue in queues:
        for body in garbage:
            running.raw.publish(body, exchange="", routing_key=queue)

    wait_until(lambda: running.sql(count) == [(10,)], what=lambda: running.sql(count))
    assert sorted(row["bytes"] for row in rejected(running, 10)) == sorted(garbage * 2)
    running.raw.publish(command := good())
    running.wait_for_state(command["id"], "succeeded")


def test_a_command_whose_amqp_expiration_passes_is_recorded_all_the_same(cluster):
    raw, command = cluster.raw, good(delay="1h")
    raw.publish(command, expiration="1", reply_to=raw.reply_to, correlation_id="late")
    expired = cluster.settings.names.expired
    wait_until(lambda: raw.channel.queue_declare(expired, passive=True).method.message_count)

    cluster.start("recorder")
    reply = raw.replies.get(timeout=40)
    assert reply.properties.correlation_id == "late"
    assert json.loads(reply.body)["outcome"] == "scheduled"
    assert cluster.counts() == {"scheduled": 1}
