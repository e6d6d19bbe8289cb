"""`dueline demo`: a few schedules, a cancel and a retry, on private servers."""

import asyncio
import json
import os
import tempfile
import time
from pathlib import Path

from dueline import Client, DuelineError
from dueline._base.durations import SECOND
from dueline._base.names import DEFAULT_QUEUE, Names
from dueline._base.settings import Settings
from dueline._base.times import format_time
from dueline._broker import Connection, Message, connect, topology
from dueline._model.schedule import ENDED_STATES
from dueline_services import lifecycle, logs
from dueline_services.cli import demo_app
from dueline_services.cli.local_cluster import cluster_roles, private_servers
from dueline_services.cli.output import print_table

_TIMEOUT_S = 60
_EXPECTED = {
    "reminder-42": "succeeded",
    "reminder-7": "cancelled",
    "charge-9": "succeeded",
    "order-5": "succeeded",
}


def demo() -> None:
    """Start private servers, run a few schedules, and stop them."""
    os.environ.setdefault("DUELINE_LOG_LEVEL", "error")
    logs.configure()
    with (
        tempfile.TemporaryDirectory(prefix="dueline-demo-") as folder,
        private_servers(Path(folder), Names()) as settings,
    ):

        async def show_then_stop(stopping: asyncio.Event) -> None:
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    await lifecycle.race(_show(settings), stopping.wait())
            except TimeoutError:
                raise DuelineError(f"The demo did not finish in {_TIMEOUT_S} s.") from None
            stopping.set()

        lifecycle.run(*cluster_roles(settings, f"{demo_app.__name__}:app"), show_then_stop)
        print("\nStopping the servers. To run your own activities: dueline dev MODULE:APP")


async def _show(settings: Settings) -> None:
    with Client(settings.amqp_urls[0], namespace=settings.names.namespace) as client:
        async with await connect(settings.amqp_urls, "dueline demo") as connection:
            while not await _runner_is_up(connection, settings.names):
                await asyncio.sleep(0.05)
            await asyncio.to_thread(_schedule_activities, client)
            await _send_raw_json(connection, settings.names)
        states = {name: await _final_state(client, name) for name in _EXPECTED}
    print("\nThe ledger now says:")
    print_table(None, [(f"  {name}", state) for name, state in states.items()])
    if states != _EXPECTED:
        raise DuelineError("That is not what should have happened.")


async def _runner_is_up(connection: Connection, names: Names) -> bool:
    depth = await topology.queue_depth(connection, names.work(DEFAULT_QUEUE))
    return bool(depth and depth.consumers)


def _schedule_activities(client: Client) -> None:
    print("\nA delayed activity: send_reminder, in 1 s")
    client.schedule(demo_app.send_reminder, demo_app.Reminder(42), delay="1s", id="reminder-42")
    client.schedule(demo_app.send_reminder, demo_app.Reminder(7), delay="3s", id="reminder-7")
    print(f"A cancel: another, due in 3 s, is {client.cancel('reminder-7').outcome}")
    print("A retry: charge_card, in 1.5 s, will fail once")
    client.schedule(demo_app.charge_card, delay="1.5s", id="charge-9")


async def _send_raw_json(connection: Connection, names: Names) -> None:
    """Schedule a message as a program in any language would, with only an AMQP client."""
    due_us = (time.time_ns() // 1000 + 3 * SECOND) // 1000 * 1000
    arrived: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
    channel = await connection.publisher()
    await channel.declare_exclusive_queue("orders")
    await channel.consume("orders", lambda got: arrived.set_result(got.body), prefetch=None)
    message = {"routing_key": "orders", "body": "expire 5"}
    command = json.dumps({"id": "order-5", "at": format_time(due_us), "message": message})
    print(f"A raw JSON message, in 3 s: {command}\n", flush=True)
    await channel.send(Message(names.commands, "", command.encode()))
    body = await arrived
    late_ms = time.time() * 1000 - due_us / 1000
    print(f"  {late_ms:5.1f} ms late  order-5: the queue `orders` got {body.decode()!r}")


async def _final_state(client: Client, name: str) -> str | None:
    while (state := (await asyncio.to_thread(client.get, name)).state) not in ENDED_STATES:
        await asyncio.sleep(0.05)
    return state
