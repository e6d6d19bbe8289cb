"""The commands that run a role. Each imports only its own, which keeps the others' start quick."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from dueline.broker import check_urls, connect, topology
from dueline.commands.parse import check_queue
from dueline.errors import Unavailable
from dueline.settings import Settings
from dueline_services import lifecycle, logs
from dueline_services.cli.options import AmqpUrl, DatabaseUrl, Namespace, UnusedDatabaseUrl, seconds
from dueline_services.runner.options import RunnerOptions

T = TypeVar("T")

Reconcile = Annotated[
    str,
    typer.Option(
        envvar="DUELINE_RECONCILE", help="How often to check the ledger unasked; 0 for never."
    ),
]
MemoryCap = Annotated[
    int,
    typer.Option(min=1, envvar="DUELINE_MEMORY_CAP", help="The most due times to hold in memory."),
]
Heartbeat = Annotated[
    str, typer.Option(envvar="DUELINE_HEARTBEAT", help="How often to tell other nodes it is alive.")
]
Takeover = Annotated[
    str, typer.Option(envvar="DUELINE_TAKEOVER", help="The silence after which a node is replaced.")
]


def migrate(
    wait: Annotated[str, typer.Option(help="How long to wait for the servers.")] = "0s",
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Create or upgrade the schema and the broker's topology. Safe to repeat."""
    settings = Settings.find(amqp_url, database_url, namespace)
    print(set_up(settings, seconds(wait, "--wait", allow_zero=True)))


def set_up(settings: Settings, wait_s: float = 0) -> str:
    from dueline.ledger import migrate, schema

    async def declare() -> None:
        async with await connect(urls, "dueline migrate") as connection:
            await topology.declare(connection, settings.names)

    def patiently(step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    urls, url, deadline = settings.amqp_urls, settings.database_url, time.monotonic() + wait_s
    before = patiently(lambda: migrate.migrate(url, settings.names))
    patiently(lambda: asyncio.run(declare()))
    done = "is up to date" if before == schema.VERSION else "is migrated"
    return f"The namespace `{settings.names.namespace}` {done} (schema {schema.VERSION})."


def recorder(
    reconcile: Reconcile = "5m",
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Turn commands and outcomes into ledger rows."""
    _obey_sigterm_early()
    _run(_recorder(Settings.find(amqp_url, database_url, namespace), reconcile))


def node(
    memory_cap: MemoryCap = 100_000,
    heartbeat: Heartbeat = "250ms",
    takeover: Takeover = "2s",
    reconcile: Reconcile = "5m",
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Own shards, and dispatch their runs on time."""
    _obey_sigterm_early()
    settings = Settings.find(amqp_url, database_url, namespace)
    _run(_node(settings, memory_cap, heartbeat, takeover, reconcile))


def serve(
    memory_cap: MemoryCap = 100_000,
    heartbeat: Heartbeat = "250ms",
    takeover: Takeover = "2s",
    reconcile: Reconcile = "5m",
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """A recorder and a node in one process."""
    _obey_sigterm_early()
    settings = Settings.find(amqp_url, database_url, namespace)
    _run(
        _recorder(settings, reconcile), _node(settings, memory_cap, heartbeat, takeover, reconcile)
    )


def runner(
    app: Annotated[str, typer.Argument(metavar="MODULE:APP", help="Imported from this folder.")],
    queue: Annotated[
        list[str] | None,
        typer.Option(help="Take only this queue; may be repeated.", show_default="the app's"),
    ] = None,
    threads: Annotated[
        int, typer.Option(min=1, max=10_000, help="Runs at once in each process, plain or async.")
    ] = RunnerOptions.threads,
    processes: Annotated[int, typer.Option(min=1, max=128, help="Worker processes.")] = 1,
    lease: Annotated[
        str,
        typer.Option(
            envvar="DUELINE_LEASE", help="A run that lasts this long is acked, and held by a lease."
        ),
    ] = "30s",
    amqp_url: AmqpUrl = None,
    database_url: UnusedDatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Run an app's activities."""
    _obey_sigterm_early()
    from dueline_services.runner.role import Runner

    settings = Settings.find(amqp_url, namespace=namespace)
    check_urls(settings.amqp_urls)
    queues = tuple(check_queue(name) for name in queue or ())
    _run(
        Runner(settings, RunnerOptions(app, queues, threads, processes, seconds(lease, "--lease")))
    )


def _obey_sigterm_early() -> None:
    """Importing a role takes a while, and a container's first process ignores what it has no
    handler for. The role's own handler replaces this one.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _recorder(settings: Settings, reconcile: str) -> lifecycle.Role:
    from dueline_services.recorder import Recorder

    check_urls(settings.amqp_urls)
    return Recorder(settings, seconds(reconcile, "--reconcile", allow_zero=True))


def _node(
    settings: Settings, memory_cap: int, heartbeat: str, takeover: str, reconcile: str
) -> lifecycle.Role:
    from dueline_services.node import Node, NodeOptions

    check_urls(settings.amqp_urls)
    options = NodeOptions(
        memory_cap,
        seconds(heartbeat, "--heartbeat"),
        seconds(takeover, "--takeover"),
        seconds(reconcile, "--reconcile", allow_zero=True),
    )
    return Node(settings, options)


def _run(*roles: lifecycle.Role) -> None:
    logs.configure()
    lifecycle.run(*roles)
