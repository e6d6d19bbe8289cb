"""Commands to and from files."""

from dueline_services.cli.options import Command

COMMANDS: list[Command] = []
