"""`dueline queue`: hold back a work queue, across the cluster."""

from collections.abc import Callable
from typing import Annotated

import typer

from dueline import Client, Receipt
from dueline.errors import WrongCall
from dueline_services.cli.options import (
    Line,
    with_options,
)
from dueline_services.cli.output import plain, print_json

group = typer.Typer(no_args_is_help=True, help="Pause, resume or limit a work queue.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The work queue.")]


def _send(
    line: Line, call: Callable[[Client], Receipt], queue: str, rate: str | None = None
) -> None:
    with line.client() as client:
        outcome = call(client).outcome
    if line.json:
        print_json({"queue": queue, "outcome": outcome})
    else:
        print(f"{outcome}: {plain(queue)}" + (f" ({plain(rate)})" if rate else ""))


@group.command()
@with_options(line=Line)
def pause(name: Name, line: Line) -> None:
    """Send none of its runs until it is resumed. Those that are out finish."""
    _send(line, lambda client: client.pause_queue(name), name)


@group.command()
@with_options(line=Line)
def resume(name: Name, line: Line) -> None:
    """Let its runs go again, within its limit if it has one."""
    _send(line, lambda client: client.resume_queue(name), name)


@group.command()
@with_options(line=Line)
def limit(
    name: Name,
    line: Line,
    rate: Annotated[str | None, typer.Option(help='Such as "100/s", "30/m" or "5/10s".')] = None,
    off: Annotated[bool, typer.Option("--off", help="Lift the limit.")] = False,
) -> None:
    """Space its runs evenly, at no more than a rate."""
    if (rate is None) != off:
        raise WrongCall("Give either --rate, such as `--rate 100/s`, or --off.")
    _send(line, lambda client: client.limit_queue(name, rate), name, rate)
