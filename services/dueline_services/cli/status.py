"""`dueline status`: who is running, and what waits where."""

import asyncio
import contextlib
import dataclasses
from typing import TYPE_CHECKING

from dueline.broker import Connection, Delivery, Message, connect, topology
from dueline.errors import Unavailable
from dueline.formats import GOSSIP, Heartbeat, RollCall, Unreadable
from dueline.names import Names
from dueline.settings import Settings
from dueline.views import View
from dueline_services.cli.looking import ask
from dueline_services.cli.options import AmqpUrl, DatabaseUrl, Json, Namespace
from dueline_services.cli.output import print_json, print_table

if TYPE_CHECKING:
    from dueline.ledger import Ledger

_ROLL_CALL_S = 0.4
_TELL_PATIENCE_S = 10


def status(
    json: Json = False,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Show the nodes, the queues, and how many schedules are in each state."""
    settings = Settings.find(amqp_url, database_url, namespace)
    view = ask(settings, lambda ledger: _gather(ledger, settings))
    if json:
        print_json(view)
        return
    print_table(list(view["counts"]), [[f"{count:,}" for count in view["counts"].values()]])
    print(
        f"\n{view['recorders']} recorder(s); {view['commands_waiting']:,} command message(s) wait\n"
    )
    if view["nodes"]:
        print_table(
            ("node", "pid", "state", "shards"),
            [
                (n["id"], n["pid"], n["state"], " ".join(map(str, n["shards"])))
                for n in view["nodes"]
            ],
        )
    else:
        print("No node is running, so nothing will be dispatched.")
    if view["queues"]:
        print()
        print_table(
            ("queue", "messages waiting", "runners", "held back"),
            [
                (q["name"], q["messages"], q["runners"], "paused" if q["paused"] else q["rate"])
                for q in view["queues"]
            ],
        )


async def _gather(ledger: "Ledger", settings: Settings) -> View:
    from dueline.ledger import ownership, reading

    names = settings.names
    async with await connect(settings.amqp_urls, "dueline command") as connection:
        commands = await topology.queue_depth(connection, names.commands)
        outcomes = await topology.queue_depth(connection, names.outcomes)
        queues = await _queues(connection, ledger)
        # Last, because in a memory alarm the broker stops reading a connection that publishes.
        beats = await roll_call(connection, names)
    layout = await ownership.read(ledger)
    return {
        "namespace": names.namespace,
        "counts": await reading.counts(ledger),
        "recorders": outcomes.consumers if outcomes else 0,
        "commands_waiting": commands.messages if commands else 0,
        "nodes": [
            {
                "id": beat.node,
                "host": beat.host,
                "pid": beat.pid,
                "state": beat.state,
                "shards": sorted(
                    n for n, shard in layout.shards.items() if shard.owner == beat.node
                ),
            }
            for beat in beats
        ],
        "queues": queues,
    }


async def roll_call(connection: Connection, names: Names, revision: int = 0) -> list[Heartbeat]:
    """The heartbeat of each node that answers."""
    beats: dict[str, Heartbeat] = {}

    def receive(delivery: Delivery) -> None:
        with contextlib.suppress(Unreadable):
            if isinstance(beat := GOSSIP.decode(delivery.body), Heartbeat):
                beats[beat.node] = beat

    if not await topology.exchange_exists(connection, names.heartbeats):
        return []
    channel = await connection.publisher()
    await channel.bind(await topology.listen(channel, names, receive), names.heartbeats)
    body = GOSSIP.encode(RollCall(revision))
    confirm = channel.publish(Message(names.heartbeats, "", body, persistent=False))
    if revision and not (await asyncio.wait([confirm], timeout=_TELL_PATIENCE_S))[0]:
        raise Unavailable("RabbitMQ is taking no messages.")
    await asyncio.sleep(_ROLL_CALL_S)
    # One that has handed over all its shards is as good as gone.
    return [beat for _, beat in sorted(beats.items()) if beat.state != "leaving" or beat.shards]


async def _queues(connection: Connection, ledger: "Ledger") -> list[View]:
    from dueline.ledger import queues, reading

    controls = {n: its for n, its in (await queues.controls(ledger)).items() if its != queues.OPEN}
    views = []
    for name in sorted({*await reading.live_queues(ledger), *controls}):
        depth = await topology.queue_depth(connection, ledger.names.work(name))
        messages, runners = (depth.messages, depth.consumers) if depth else (0, 0)
        control = dataclasses.asdict(controls.get(name, queues.OPEN))
        views.append({"name": name, "messages": messages, "runners": runners} | control)
    return views
