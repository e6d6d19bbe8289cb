"""Keeps what the scenario leaves in the servers as files, and puts it back without the release.

To record: python -m tests.release.recording
"""

import contextlib
import json
import re
import shutil
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import psycopg

from tests.release import scenario
from tests.release.remote import ROOT, Remote, unpack
from tests.release.scenario import RELEASE, read_lines, write_lines
from tests.support.cluster import Cluster
from tests.support.servers import shared_servers

RECORDED = Path(__file__).parent / "recordings" / RELEASE
NAMESPACE = "NAMESPACE"
NEAR = timedelta(days=30)  # the scenario's other times are fixed: 1970 and 2400


def record(cluster, scratch):
    code, folder = unpack(RELEASE, scratch / "code"), scratch / "left"
    folder.mkdir()
    with contextlib.closing(Remote(cluster, code)) as release:
        runner = scenario.fill(cluster, code, release, folder)
    runner.kill()
    _declare(cluster)  # RabbitMQ refuses if that is not how the release declared them

    scripts = sorted(scratch.glob("code/shared/dueline/ledger/migrations/versions/*/*.sql"))
    (folder / "schema.sql").write_text("\n".join(script.read_text() for script in scripts))
    ledger = scenario.read_ledger(cluster)
    del ledger["slots"]  # 1,024 rows, still as the schema made them
    rows = [[table, row] for table, rows in ledger.items() for row in rows]
    write_lines(folder / "ledger.jsonl", rows)
    write_lines(folder / "messages.jsonl", _messages(cluster))
    write_lines(folder / "journal.jsonl", map(vars, cluster.journal.entries(event=None)))
    sequences = cluster.sql(
        "select sequencename, last_value from pg_sequences where schemaname = '{ns}' order by 1"
    )
    facts = {"recorded_at": int(time.time()), "sequences": dict(sequences)}
    (folder / "facts.json").write_text(json.dumps(facts) + "\n")

    def portable(text):
        for source in (scratch / "code", ROOT):  # they show in tracebacks
            text = text.replace(f"{source}/", "")
        return text.replace(cluster.namespace, NAMESPACE)

    shutil.rmtree(RECORDED, ignore_errors=True)
    _copy(folder, RECORDED, portable)


def _messages(cluster):
    for queue in scenario.FILLED_QUEUES:
        for method, properties, body in scenario.take_messages(cluster, queue):
            given = {name: value for name, value in vars(properties).items() if value is not None}
            given.pop("delivery_mode", None)
            yield {
                "exchange": method.exchange,
                "routing_key": method.routing_key,
                "properties": json.loads(json.dumps(given, default=str)),
                "body": quote(body, safe=' "{}[]:,'),  # text stays readable, even in MessagePack
            }


def _copy(source, target, edit):
    target.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        (target / path.name).write_bytes(edit(path.read_bytes().decode()).encode())


def restore(cluster, folder):
    """Leave the namespace and `folder` as the scenario would have left them a moment ago."""
    facts = json.loads((RECORDED / "facts.json").read_text())
    then = datetime.fromtimestamp(facts["recorded_at"], UTC)
    _copy(RECORDED, folder, lambda text: _to_now(text, then).replace(NAMESPACE, cluster.namespace))
    _restore_ledger(cluster, folder, facts["sequences"])
    _declare(cluster)
    for message in read_lines(folder / "messages.jsonl"):
        route = {name: message[name] for name in ("exchange", "routing_key")}
        cluster.raw.publish(unquote_to_bytes(message["body"]), **route, **message["properties"])
    shutil.copy(folder / "journal.jsonl", cluster.journal.path)


def _to_now(text, then):
    """Move the times of the recording, so that nothing falls due, expires or is pruned with age."""
    age = timedelta(minutes=(datetime.now(UTC) - then) // timedelta(minutes=1))

    def moved_micros(match):
        is_near = abs(datetime.fromtimestamp(int(match[0]) / 1e6, UTC) - then) < NEAR
        return str(int(match[0]) + is_near * age // timedelta(microseconds=1))

    def moved_text(match):
        moment = datetime.fromisoformat(f"{match[0]}Z")
        return f"{moment + age:%Y-%m-%dT%H:%M}" if abs(moment - then) < NEAR else match[0]

    text = re.sub(r"\b\d{16}\b", moved_micros, text)
    return re.sub(r"\b\d{4}-\d\d-\d\dT\d\d:\d\d", moved_text, text)


def _restore_ledger(cluster, folder, sequences):
    with psycopg.connect(cluster.database_url) as connection:
        run = connection.execute
        run(f"create schema {cluster.namespace}; set local search_path = {cluster.namespace}")
        run((folder / "schema.sql").read_text())
        run(
            """create table schema_version (  -- Alembic's
                   version_num varchar(32) constraint schema_version_pkc primary key);
               create temporary table first_slots on commit drop as table slots;
               truncate cluster, shards, slots"""
        )
        for table, row in read_lines(folder / "ledger.jsonl"):
            columns = ", ".join(f'"{name}"' for name in row if name != "is_paused")  # generated
            run(
                f"""insert into {table} ({columns}) overriding system value
                    select {columns} from json_populate_record(null::{table}, %s)""",
                [json.dumps(row)],
            )
        run("insert into slots table first_slots")
        for name, value in sequences.items():
            run("select setval(%s, %s)", [name, value])


def _declare(cluster):
    """The release's exchanges and queues. AMQP has no way to list them."""
    channel, prefix = cluster.raw.channel, f"{cluster.namespace}."
    quorum = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}
    commands = quorum | {
        "x-single-active-consumer": True,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": f"{prefix}expired",
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    }
    queues = dict.fromkeys(("expired", "outcomes", "work.default", "work.backlog"), quorum)
    for name, arguments in (queues | {"commands": commands, "inbox": {}}).items():
        channel.queue_declare(prefix + name, durable=True, arguments=arguments)
    for name in ("commands", "outcomes", "heartbeats", "runners", "delayed", "generation.1"):
        channel.exchange_declare(prefix + name, exchange_type="fanout", durable=True)
    channel.exchange_declare(f"{prefix}changes", exchange_type="topic", durable=True)
    for queue, exchange in (("commands",) * 2, ("outcomes",) * 2, ("commands", "delayed")):
        channel.queue_bind(prefix + queue, prefix + exchange, routing_key="")


def main():
    with tempfile.TemporaryDirectory() as name, shared_servers(Path(name, "servers")) as servers:
        cluster = Cluster(servers.amqp_url, servers.database_url, Path(name, "cluster"))
        with contextlib.closing(cluster), contextlib.ExitStack() as cleanup:
            cleanup.callback(scenario.remove_extras, cluster)
            record(cluster, Path(name))


if __name__ == "__main__":
    main()
