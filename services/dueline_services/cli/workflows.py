"""`dueline workflow`: the graphs that the ledger has, and where their tasks are."""

from typing import Annotated

import typer

from dueline._base.settings import Settings
from dueline._base.text import quoted, suggestion
from dueline._views import workflows
from dueline._views.mermaid import flowchart
from dueline.errors import DuelineError
from dueline_services.cli.looking import ask
from dueline_services.cli.options import AmqpUrl, DatabaseUrl, Json, Namespace
from dueline_services.cli.output import plain, print_json, print_table

group = typer.Typer(no_args_is_help=True, help="Show the workflows, and where their tasks are.")

_STATES = ("live", "succeeded", "failed", "cancelled")


@group.command("list")
def list_(
    json: Json = False,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """List the workflows, with their tasks by state."""
    from dueline._ledger.read.census import take

    found = ask(Settings.find(amqp_url, database_url, namespace), take)
    views = workflows.summaries(found.versions, found.counts)
    if json:
        print_json(views)
    elif views:
        print_table(
            ("workflow", "version", *_STATES),
            [(it["name"], it["version"] or "not registered", *_counts(it)) for it in views],
        )
    else:
        print("No workflows. A runner registers those of its app when it starts.")


@group.command()
def show(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    version: Annotated[
        int | None, typer.Option(min=1, help="That version, and only its tasks.")
    ] = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
    json: Json = False,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Show a workflow's graph, with the count of tasks at each stage."""
    from dueline._ledger.read.census import take

    found = ask(Settings.find(amqp_url, database_url, namespace), take)
    view = workflows.detail(name, version, found.versions, found.counts)
    if view is None:
        names = {it.graph.name for it in found.versions}
        if name in names:
            raise DuelineError(f"The workflow {quoted(name)} has no version {version}.")
        advice = suggestion(name, names, "Start a runner whose app defines it.")
        raise DuelineError(f"The workflow {quoted(name)} is not registered. {advice}")
    if json:
        print_json(view)
    elif mermaid:
        print(flowchart(view))
    else:
        _print_workflow(view)


def _print_workflow(view: workflows.View) -> None:
    print(f"{plain(view['name'])}, version {view['version']}\n")
    print_table(("stage", *_STATES), [(it["name"], *_counts(it)) for it in view["stages"]])
    print()
    print_table(
        ("from", "when", "activity", "to", "on failure"),
        [
            (it["source"], it["when"], it["activity"], ", ".join(it["targets"]), it["on_failure"])
            for it in view["edges"]
        ],
    )
    for it in view["versions"]:
        if it["live"] and it["version"] != view["version"]:
            print(f"\n{it['live']:,} of the live tasks are on version {it['version']}.")


def _counts(view: workflows.View) -> list[str]:
    return [f"{view[state]:,}" for state in _STATES]
