"""The options that several commands share, and the means to declare a group of them once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from dueline import Client
from dueline._base.durations import SECOND, parse_span
from dueline._base.settings import Settings

Command = Callable[..., None]


@dataclass(frozen=True)
class Flags:
    """Marks a parameter that stands for a group of options, as in `Annotated[T, Flags(build)]`.

    On the command line, the parameters of `build` take its place. The command gets their result.
    """

    build: Callable[..., object]


def add_command(app: typer.Typer, name: str, command: Command, panel: str | None = None) -> None:
    """Register a command, with each of its `Flags` parameters expanded into options."""
    own = inspect.signature(command).parameters
    builders = {
        parameter.name: mark.build
        for parameter in own.values()
        for mark in getattr(parameter.annotation, "__metadata__", ())
        if isinstance(mark, Flags)
    }
    groups = {key: inspect.signature(build).parameters for key, build in builders.items()}

    @functools.wraps(command)
    def expanded(**values: object) -> None:
        for key, build in builders.items():
            values[key] = build(**{option: values[option] for option in groups[key]})
        command(**{key: values[key] for key in own})

    parameters = dict.fromkeys(  # two groups may share an option
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for key, parameter in own.items()
        for each in (groups[key].values() if key in groups else [parameter])
    )
    vars(expanded)["__signature__"] = inspect.Signature(list(parameters))
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(name, rich_help_panel=panel)(expanded)


def command_group(help: str, **commands: Command) -> typer.Typer:
    group = typer.Typer(no_args_is_help=True, help=help)
    for name, command in commands.items():
        add_command(group, name, command)
    return group


def setting(panel: str, variable: str, help: str, **more: Any) -> Any:
    """An option that can also be set in the environment."""
    return typer.Option(envvar=f"DUELINE_{variable}", help=help, rich_help_panel=panel, **more)


def seconds(text: str, flag: str, *, allow_zero: bool = False) -> float:
    return parse_span(text, flag, allow_zero=allow_zero) / SECOND


def given(**fields: Any) -> dict[str, Any]:
    """The fields whose options were not left out."""
    return {name: value for name, value in fields.items() if value is not None}


_AMQP_HELP = "RabbitMQ; several URLs, separated by commas, are tried in turn."
_NAMESPACE_HELP = "The schema, and the prefix of every exchange and queue."

AmqpUrl = Annotated[str | None, setting("Servers", "AMQP_URL", _AMQP_HELP)]
DatabaseUrl = Annotated[str | None, setting("Servers", "DATABASE_URL", "PostgreSQL.")]
UnusedDatabaseUrl = Annotated[str | None, typer.Option(hidden=True)]
"""Accepted by commands that need no ledger, so that a script can pass the same flags to all."""
Namespace = Annotated[
    str | None, setting("Servers", "NAMESPACE", _NAMESPACE_HELP, show_default="dueline")
]
Deadline = Annotated[str, typer.Option(help="How long to keep trying, and to wait.")]
Wait = Annotated[bool, typer.Option(help="Wait for the recorder's answer.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=10_000_000, help="The most rows to show.")]


def _servers(
    amqp_url: AmqpUrl = None, database_url: DatabaseUrl = None, namespace: Namespace = None
) -> Settings:
    return Settings.find(amqp_url, database_url, namespace)


@dataclass
class _ClientOptions:
    deadline: Deadline = "10s"
    json: Json = False
    amqp_url: AmqpUrl = None
    database_url: UnusedDatabaseUrl = None
    namespace: Namespace = None

    def client(self) -> Client:
        return Client(self.amqp_url, namespace=self.namespace, deadline=self.deadline)


ServerFlags = Annotated[Settings, Flags(_servers)]
ClientFlags = Annotated[_ClientOptions, Flags(_ClientOptions)]
