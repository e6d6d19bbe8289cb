"""`dueline console`: the web console and the JSON API."""

import importlib.util
import os
from typing import TYPE_CHECKING, Annotated

import typer

from dueline._base.settings import Settings
from dueline._broker import check_urls
from dueline.errors import SetupError
from dueline_services.cli.options import AmqpUrl, DatabaseUrl, Namespace, with_options
from dueline_services.cli.role_options import monitor_options
from dueline_services.cli.roles import obey_sigterm_early, run_roles
from dueline_services.console.options import ConsoleOptions
from dueline_services.monitoring.options import MonitorOptions

if TYPE_CHECKING:
    from dueline_services.console.role import Console


@with_options(monitoring=monitor_options)
def console(
    monitoring: MonitorOptions,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs DUELINE_CONSOLE_TOKEN.")
    ] = ConsoleOptions.host,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="0 takes any that is free.")
    ] = ConsoleOptions.port,
    read_only: Annotated[
        bool,
        typer.Option(
            "--read-only", envvar="DUELINE_CONSOLE_READ_ONLY", help="Refuse every change."
        ),
    ] = False,
    allowed_host: Annotated[
        list[str] | None,
        typer.Option(
            envvar="DUELINE_CONSOLE_ALLOWED_HOSTS",
            help="A name that people reach it by, such as a proxy's; may be repeated.",
        ),
    ] = None,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Serve the web console and the JSON API."""
    obey_sigterm_early()
    names = tuple(name for given in allowed_host or () for name in given.split(",") if name)
    options = ConsoleOptions(host, port, read_only, given_token(), names)
    settings = Settings.find(amqp_url, database_url, namespace)
    check_urls(settings.amqp_urls)
    run_roles(monitoring, console_role(settings, options))


def given_token() -> str | None:
    """It has no flag, because a command line is there for every user of the machine to read."""
    return os.environ.get("DUELINE_CONSOLE_TOKEN", "").strip() or None


def console_role(settings: Settings, options: ConsoleOptions) -> "Console":
    if not all(map(importlib.util.find_spec, ("fastapi", "jinja2", "uvicorn"))):
        raise SetupError(
            "The console needs the extra `console`. "
            "In Dueline's source folder, run: pip install '.[console]'"
        )
    from dueline_services.console.role import Console

    return Console(settings, options)
