"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from dueline import Client
from dueline._base.durations import SECOND, parse_span

Command = Callable[..., None]

_SERVERS = "Servers"

AmqpUrl = Annotated[
    str | None,
    typer.Option(
        "--amqp-url",
        envvar="DUELINE_AMQP_URL",
        help="RabbitMQ; several URLs, separated by commas, are tried in turn.",
        rich_help_panel=_SERVERS,
    ),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--database-url",
        envvar="DUELINE_DATABASE_URL",
        help="PostgreSQL.",
        rich_help_panel=_SERVERS,
    ),
]
UnusedDatabaseUrl = Annotated[str | None, typer.Option("--database-url", hidden=True)]
"""Accepted by commands that need no ledger, so that a script can pass the same flags to all."""
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        envvar="DUELINE_NAMESPACE",
        help="The schema, and the prefix of every exchange and queue.",
        show_default="dueline",
        rich_help_panel=_SERVERS,
    ),
]
Deadline = Annotated[str, typer.Option(help="How long to keep trying, and to wait.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=10_000_000, help="The most rows to show.")]


@dataclass
class Line:
    """The options of each command that sends one to the broker."""

    deadline: Deadline = "10s"
    json: Json = False
    amqp_url: AmqpUrl = None
    database_url: UnusedDatabaseUrl = None
    namespace: Namespace = None

    def client(self) -> Client:
        return Client(self.amqp_url, namespace=self.namespace, deadline=self.deadline)


def seconds(text: str, flag: str, *, allow_zero: bool = False) -> float:
    return parse_span(text, flag, allow_zero=allow_zero) / SECOND


def with_options(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command the parameters of each group, in place of the one that takes its result."""

    def decorate(command: Command) -> Command:
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @functools.wraps(command)
        def expanded(**given: object) -> None:
            for name, group in groups.items():
                given[name] = group(**{each: given.pop(each) for each in members[name]})
            command(**given)

        parameters = [
            each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for each in (members[name].values() if name in groups else [own])
        ]
        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        return expanded

    return decorate
