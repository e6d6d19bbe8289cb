"""The `dueline` command: its subcommands, and what its exit codes mean."""

import importlib.metadata
import sys
from typing import Annotated, Any

import typer

from dueline.errors import DuelineError, Rejected, WrongCall
from dueline_services.cli import demo, dev, looking, ops, roles, status

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS: dict[str, list[Any]] = {
    "Try it": [demo.demo, dev.dev],
    "Run it": [roles.migrate, roles.recorder, roles.node, roles.serve, roles.runner],
    "Send a command": [ops.schedule, ops.cancel, ops.reschedule, ops.retry, ops.get],
    "Look": [looking.show, looking.list_, looking.rejected, status.status],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dueline {importlib.metadata.version('dueline')}")
        raise typer.Exit


@app.callback()
def _dueline(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A durable, punctual scheduler for RabbitMQ and PostgreSQL."""


def main() -> None:
    """Exit 1 on a failure, and 2 on a wrong call."""
    try:
        app(prog_name="dueline")
    except DuelineError as error:
        code = f" ({error.code})" if isinstance(error, Rejected) else ""
        print(f"dueline: {error}{code}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Rejected | WrongCall) else 1)
    except OSError as error:
        print(f"dueline: {error}", file=sys.stderr)
        sys.exit(1)
