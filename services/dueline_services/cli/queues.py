"""`dueline queue`: pause, resume or limit a work queue, across the cluster."""

from collections.abc import Callable
from typing import Annotated

import typer

from dueline import Client, Receipt
from dueline.errors import WrongCall
from dueline_services.cli.options import ClientFlags, command_group
from dueline_services.cli.output import plain, print_json

Name = Annotated[str, typer.Argument(metavar="NAME", help="The work queue.")]


def _send(
    flags: ClientFlags, call: Callable[[Client], Receipt], queue: str, rate: str | None = None
) -> None:
    with flags.client() as client:
        outcome = call(client).outcome
    if flags.json:
        print_json({"queue": queue, "outcome": outcome})
    else:
        print(f"{outcome}: {plain(queue)}" + (f" ({plain(rate)})" if rate else ""))


def pause(name: Name, flags: ClientFlags) -> None:
    """Stop sending the queue's runs. Runs that were already sent still finish."""
    _send(flags, lambda client: client.pause_queue(name), name)


def resume(name: Name, flags: ClientFlags) -> None:
    """Send the queue's runs again, within its rate limit if it has one."""
    _send(flags, lambda client: client.resume_queue(name), name)


def limit(
    name: Name,
    flags: ClientFlags,
    rate: Annotated[str | None, typer.Option(help='Such as "100/s", "30/m" or "5/10s".')] = None,
    off: Annotated[bool, typer.Option("--off", help="Lift the limit.")] = False,
) -> None:
    """Space the queue's runs evenly, at no more than a rate."""
    if (rate is None) != off:
        raise WrongCall("Give either --rate, such as `--rate 100/s`, or --off.")
    _send(flags, lambda client: client.limit_queue(name, rate), name, rate)


group = command_group(
    "Pause, resume or limit a work queue.", pause=pause, resume=resume, limit=limit
)
