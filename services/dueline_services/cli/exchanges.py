"""Commands about users' exchanges."""

import typer

GROUPS: dict[str, typer.Typer] = {}
