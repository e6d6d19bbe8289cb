"""The release fills a namespace with every kind of row in every state, and then stops.

Most ids are KIND-STATE, such as `tick-retrying`. The SQL here is for the release's schema.
"""

import csv
import json
import socket
import time

from tests.release.app import QUEUES
from tests.support.waiting import wait_until

RELEASE = "cbe8c44"
APP = "tests.release.app:app"
FAR = "2400-01-01T00:00:00Z"
STATES = ("scheduled", "paused", "dispatched", "succeeded", "failed", "cancelled", "missed")

# The fields that take a run to each state.
RUNS = {
    "dispatched": {"queue": "backlog"},  # which has no runner
    "reported": {},  # dispatched, and its outcome waits for a recorder
    "leased": {"payload": "linger"},
    "retrying": {"payload": "retry"},
    "behind_key": {"key": "account"},
    "in_paused_queue": {"queue": "paused"},
    "in_limited_queue": {"queue": "limited"},
    "succeeded": {},
    "failed": {"payload": "fail"},
    "cancelled": {"payload": "retry"},
    "missed": {"expires": "1us"},
}
KINDS = {
    "activity": (*RUNS, "scheduled", "paused"),
    "message": (
        *("scheduled", "paused", "reported", "retrying", "behind_key"),
        *("succeeded", "failed", "cancelled", "missed"),
    ),
    "series": ("scheduled", "paused", "succeeded", "cancelled"),
    "tick": tuple(RUNS),
    "triggered": tuple(RUNS),
    "task": ("scheduled", "paused", "succeeded", "failed", "cancelled"),
    # An edge has neither a key nor `expires`.
    "edge": (*(it for it in RUNS if it not in ("behind_key", "missed")), "scheduled", "paused"),
}
CASES = {f"{kind}-{state}": (kind, state) for kind, states in KINDS.items() for state in states}
LABELS = {"tags": ["old", "é"], "headers": {"trace": "t-1"}}

# The release's own queues, and two that take the messages. `late` is declared after the upgrade.
FILLED_QUEUES = ("commands", "expired", "outcomes", "work.backlog", "inbox")

# Messages that are sent again after the upgrade. A long answer is stored compressed.
REPEATED = {
    "short": [{"activity": "act", "at": FAR}],
    "long": [{"activity": "act", "at": FAR}] + [{"op": "cancel", "id": "nobody"}] * 60,
}


def commands_for(id, namespace):
    kind, state = CASES[id]
    fields = {"id": id} | LABELS | RUNS.get(state, {})
    waits = {"at": FAR} if state in ("scheduled", "paused") else {}
    if kind == "activity":
        yield fields | waits | {"activity": "act", "timeout": "10m"}
    elif kind == "message":
        yield {"id": id} | LABELS | waits | _message(state, namespace)
    elif kind == "series":
        start = {"delay": 0} if state == "succeeded" else {"at": FAR}
        yield (
            {"id": id, "activity": "act", "repeat": {"every": "1 month", "times": 1}}
            | LABELS
            | start
        )
    elif kind == "tick":
        yield fields | {"activity": "act", "delay": 0, "repeat": {"every": "1h", "times": 1}}
    elif kind == "triggered":
        yield fields | {"activity": "act", "at": FAR, "repeat": {"every": "1h"}}
        yield {"op": "trigger", "id": id}
    else:
        workflow = "order" if waits else f"via_{fields.pop('queue', 'default')}"
        yield fields | {"op": "start", "workflow": workflow}
    if state == "paused":
        yield {"op": "pause", "id": id}


def _message(state, namespace):
    is_routed = state not in ("retrying", "failed", "cancelled")
    message = {
        "routing_key": f"{namespace}.{'inbox' if is_routed else 'late'}",
        "body_base64": "AP8=",
        "properties": {"content_type": "image/png"},
    }
    retry = {"attempts": 1 if state == "failed" else 2, "backoff": "1h", "max_backoff": "1h"}
    more = {"behind_key": {"key": "account"}, "missed": {"at": 1, "expires": "1s"}}
    return {"message": message, "retry": retry} | more.get(state, {})


def other_commands():
    hourly = {"activity": "act", "at": time.time() - 5.5 * 3600, "repeat": {"every": "1h"}}
    waiting = {"every": "100ms", "times": 2, "overlap": "wait"}
    return [
        {"id": "replaced", "activity": "act", "queue": "backlog", "payload": "first"},
        {"id": "cancelled_late", "activity": "act", "queue": "backlog"},
        {"id": "cancelled_in_queue", "activity": "act", "at": FAR},
        {"id": "skipping"} | hourly,
        {"id": "overlapping", "activity": "act", "queue": "backlog", "repeat": waiting},
        {"op": "start", "id": "unregistered", "workflow": "later"},
        {"op": "signal", "id": "unregistered", "name": "go", "payload": "early"},
        {"op": "signal", "id": "task-scheduled", "name": "packed", "payload": "early"},
    ]


def fill(cluster, code, release, folder):
    """`release` is a `Remote` on the release's `code`. Its files and views go into `folder`.

    The release's runner is left running, and is returned.
    """
    namespace, raw = cluster.namespace, cluster.raw
    broker = ("--amqp-url", cluster.amqp_url)
    release.cli("migrate", *broker)
    raw.channel.queue_declare(f"{namespace}.inbox", durable=True)
    recorder, node = cluster.start("recorder", **code), cluster.start("node", **code)
    runner = cluster.start(
        "runner", APP, "--queue=default", "--queue=limited", "--lease=3s", "--threads=16", **code
    )
    for role in (recorder, node, runner):
        role.wait_ready()
    release.cli("delayed-exchange", "add", f"{namespace}.delayed", "--to", "", *broker)
    release.cli("allowed-exchanges", "add", "", *broker)

    def send(commands):
        for receipt in release.schedule_many(list(commands), wait=True):
            assert receipt["outcome"] not in ("rejected", "not_found"), receipt

    def reach(*wanted):
        def lacking():
            return set(wanted) - census(read_ledger(cluster))

        wait_until(lambda: not lacking(), 60, lacking)

    # What the other runs are to wait behind.
    send(
        [
            {"op": "pause_queue", "queue": "paused"},
            {"op": "limit_queue", "queue": "limited", "rate": "1/h"},
            {"id": "uses_the_rate", "activity": "act", "queue": "limited"},
            {"id": "has_the_key", "activity": "act", "key": "account", "payload": "retry"},
        ]
    )
    reach(("uses_the_rate", "activity", "succeeded"), ("has_the_key", "activity", "retrying"))

    reported = [id for id in CASES if id.endswith("-reported")]
    cancelled = [id for id in CASES if id.endswith("-cancelled")]
    send(each for id in CASES if id not in reported for each in commands_for(id, namespace))
    send(other_commands())
    reach(
        *((id, *CASES[id]) for id in CASES if id not in reported + cancelled),
        *((id, CASES[id][0], "retrying") for id in cancelled if not id.startswith(("se", "ta"))),
        ("task-cancelled", "edge", "retrying"),
        *((id, "activity", "dispatched") for id in ("replaced", "cancelled_late")),
        ("overlapping", "tick", "dispatched"),
        ("skipping", "tick", "succeeded"),
    )
    send({"op": "cancel", "id": id} for id in [*cancelled, "cancelled_late"])
    again = {"activity": "act", "at": FAR, "payload": "second", "if_exists": "replace"}
    send([{"id": "replaced"} | again, {"op": "reschedule", "id": "skipping", "at": FAR}])
    publish_delayed(cluster, "delayed", 3_600_000)
    for bad in (b"\xff", {"id": "mistyped", "activty": "act"}):
        assert raw.ask(bad)["outcome"] == "rejected"
    answers = {id: raw.ask(body, message_id=id) for id, body in REPEATED.items()}

    # A node runs these with no recorder, so their outcomes stay in the queue.
    node.stop()
    send(each for id in reported for each in commands_for(id, namespace))
    recorder.stop()
    raw.publish({"id": "expired", "activity": "act"}, expiration="1")
    wait_until(lambda: depth(cluster, "expired"), what="the command to expire")
    node = cluster.start("node", **code)
    reach(*((id, CASES[id][0], "dispatched") for id in reported))
    for id in set(reported) - {"message-reported"}:
        wait_until(lambda id=id: cluster.journal.entries(id, "done"), what=id)
    node.stop()

    release.schedule("act", id="queued", **LABELS)
    release.cancel("cancelled_in_queue", wait=False)
    publish_delayed(cluster, "delayed_in_queue", 1)
    submit(cluster, "in_outbox")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead_url = f"amqp://127.0.0.1:{closed.getsockname()[1]}"
        release.spool(str(folder / "spool"), dead_url, [{"id": "spooled", "activity": "act"}])

    # The one write that is not the release's: an hour's wait for each retry is cut short.
    cluster.sql(
        """update {ns}.schedules set wake_us = (extract(epoch from now()) * 1e6)::bigint
           where state = 'scheduled' and attempts > 0"""
    )
    ids = sorted({row["id"] for row in _runs(read_ledger(cluster))})
    write_lines(folder / "views.jsonl", [[asked, look(release, asked)] for asked in _looks(ids)])
    write_lines(folder / "answers.jsonl", answers.items())
    for name in ("export.jsonl", "export.csv"):
        release.cli("export", str(folder / name))
    return runner


def _looks(ids):
    yield from (f"show {id}" for id in ids)
    yield "list --limit=1000 " + " ".join(f"--state={state}" for state in STATES)
    yield "list --activity=act --tag=old --limit=5"
    yield from ("rejected", "workflow list", "workflow show order")
    yield from ("delayed-exchange list", "allowed-exchanges list")


def look(remote, asked):
    return json.loads(remote.cli(*asked.split(), "--json"))


def publish_delayed(cluster, id, milliseconds):
    cluster.raw.publish(
        b"\x00\xff",
        exchange=f"{cluster.namespace}.delayed",
        routing_key=f"{cluster.namespace}.inbox",
        headers={"x-delay": milliseconds, "x-dueline-id": id},
    )


def submit(cluster, id):
    cluster.sql("select {ns}.submit(%s::text)", json.dumps({"id": id, "activity": "act"}))


def depth(cluster, queue):
    declared = cluster.raw.channel.queue_declare(f"{cluster.namespace}.{queue}", passive=True)
    return declared.method.message_count


def take_messages(cluster, queue):
    """Empty the queue. Return the method, properties and body of each message."""
    count, taken = depth(cluster, queue), []
    cluster.raw.channel.basic_consume(
        f"{cluster.namespace}.{queue}", lambda _, *message: taken.append(message), auto_ack=True
    )
    wait_until(lambda: len(taken) >= count, what=f"{count} messages from {queue}")
    return taken


def remove_extras(cluster):
    """Remove what `Cluster.close` does not know of."""
    cluster.queues |= set(QUEUES)
    for queue in ("inbox", "late"):
        cluster.raw.channel.queue_delete(f"{cluster.namespace}.{queue}")
    cluster.raw.channel.exchange_delete(f"{cluster.namespace}.delayed")


def read_ledger(cluster):
    """The rows of each table, without their nulls. Bytes that are text stay readable."""
    tables = cluster.sql("select tablename from pg_tables where schemaname = '{ns}' order by 1")
    parts = (
        f"'{name}', array(select json_strip_nulls(to_json(it)) from {{ns}}.{name} it order by it)"
        for (name,) in tables
    )
    [(ledger,)] = cluster.sql(
        f"""select json_build_object({", ".join(parts)})
            from set_config('bytea_output', 'escape', true)"""
    )
    return ledger


def _runs(ledger):
    return ledger["schedules"] + ledger["history"]


def census(ledger):
    """The id, kind and state of each row, as the release's columns tell them."""
    return {(row["id"], _kind(row), _state(row)) for row in _runs(ledger)}


def _kind(row):
    if "role" in row:
        return row["role"]
    if row["series"]:  # the history does not say whether a run was a tick
        is_tick = row.get("is_tick", not row["id"].startswith("triggered"))
        return "tick" if is_tick else "triggered"
    return "series" if "repeat" in row else "activity" if "activity" in row else "message"


def _state(row):
    if row.get("leased"):
        return "leased"
    if "parked" in row:
        return "behind_key" if row["parked"] == "key" else f"in_{row['queue']}_queue"
    return "retrying" if row["state"] == "scheduled" and row["attempts"] else row["state"]


def write_lines(path, values):
    path.write_text(
        "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values), "utf-8"
    )


def read_lines(path):
    """The records of a file of JSON lines, or of CSV."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))
