"""The commands that run a role. Each imports only its own, which keeps the others' start quick."""

import asyncio
import dataclasses
import signal
import sys
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from dueline._base.settings import Settings
from dueline._broker import check_urls, connect, topology
from dueline._commands.fields import check_queue
from dueline.errors import Unavailable
from dueline_services import lifecycle, logs
from dueline_services.alerts import AlertOptions
from dueline_services.cli.options import (
    AmqpUrl,
    DatabaseUrl,
    Namespace,
    UnusedDatabaseUrl,
    seconds,
    with_options,
)
from dueline_services.cli.role_options import (
    Reconcile,
    alert_options,
    monitor_options,
    node_options,
    recorder_options,
)
from dueline_services.monitoring.options import MonitorOptions
from dueline_services.node.options import NodeOptions
from dueline_services.recorder.options import RecorderOptions
from dueline_services.runner.options import RunnerOptions

T = TypeVar("T")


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
    from dueline._ledger import migrate, schema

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
    version = max(before or "", schema.VERSION)
    done = "is up to date" if version == before else "is migrated"
    return f"The namespace `{settings.names.namespace}` {done} (schema {version})."


@with_options(recording=recorder_options, alerts=alert_options, monitoring=monitor_options)
def recorder(
    recording: RecorderOptions,
    alerts: AlertOptions,
    monitoring: MonitorOptions,
    reconcile: Reconcile = "5m",
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Turn commands and outcomes into ledger rows."""
    obey_sigterm_early()
    settings = Settings.find(amqp_url, database_url, namespace)
    reconcile_s = seconds(reconcile, "--reconcile", allow_zero=True)
    run_roles(monitoring, _recorder(settings, alerts, recording, reconcile_s))


@with_options(options=node_options, alerts=alert_options, monitoring=monitor_options)
def node(
    options: NodeOptions,
    alerts: AlertOptions,
    monitoring: MonitorOptions,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Own shards, and dispatch their runs on time."""
    obey_sigterm_early()
    run_roles(monitoring, _node(Settings.find(amqp_url, database_url, namespace), options, alerts))


@with_options(
    options=node_options,
    recording=recorder_options,
    alerts=alert_options,
    monitoring=monitor_options,
)
def serve(
    recording: RecorderOptions,
    options: NodeOptions,
    alerts: AlertOptions,
    monitoring: MonitorOptions,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """A recorder and a node in one process."""
    obey_sigterm_early()
    settings = Settings.find(amqp_url, database_url, namespace)
    run_roles(
        monitoring,
        _recorder(settings, alerts, recording, options.reconcile_s),
        _node(settings, options, alerts),
    )


@with_options(monitoring=monitor_options)
def runner(
    app: Annotated[str, typer.Argument(metavar="MODULE:APP", help="Imported from this folder.")],
    monitoring: MonitorOptions,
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
    obey_sigterm_early()
    from dueline_services.runner.role import Runner

    settings = Settings.find(amqp_url, namespace=namespace)
    check_urls(settings.amqp_urls)
    queues = tuple(check_queue(name) for name in queue or ())
    run_roles(
        monitoring,
        Runner(settings, RunnerOptions(app, queues, threads, processes, seconds(lease, "--lease"))),
    )


def _recorder(
    settings: Settings, alerts: AlertOptions, options: RecorderOptions, reconcile_s: float
) -> lifecycle.Role:
    from dueline_services.recorder.role import Recorder

    check_urls(settings.amqp_urls)
    return Recorder(settings, alerts, dataclasses.replace(options, reconcile_s=reconcile_s))


def _node(settings: Settings, options: NodeOptions, alerts: AlertOptions) -> lifecycle.Role:
    from dueline_services.node.role import Node

    check_urls(settings.amqp_urls)
    return Node(settings, options, alerts)


def obey_sigterm_early() -> None:
    """Importing a role takes a while, and a container's first process ignores what it has no
    handler for. The role's own handler replaces this one.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def run_roles(monitoring: MonitorOptions, *roles: lifecycle.Role) -> None:
    logs.configure(monitoring.log_format)
    lifecycle.run(*roles, monitoring=monitoring)
