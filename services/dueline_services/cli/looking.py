"""The commands that look at the ledger."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args

import typer

from dueline._base.settings import Settings
from dueline._base.text import check_name, quoted, suggestion
from dueline._model.schedule import State
from dueline._views.schedules import View
from dueline.errors import DuelineError, WrongCall
from dueline_services.cli.options import AmqpUrl, DatabaseUrl, Json, Limit, Namespace
from dueline_services.cli.output import plain, plain_lines, print_json, print_table, shorten

if TYPE_CHECKING:
    from dueline._ledger import Ledger

T = TypeVar("T")

_RUNS_SHOWN = 20


def ask(settings: Settings, question: "Callable[[Ledger], Awaitable[T]]") -> T:
    from dueline._ledger import schema

    async def connected() -> T:
        url = settings.database_url
        async with await schema.open_checked(url, settings.names, "dueline command") as ledger:
            return await question(ledger)

    return asyncio.run(connected())


def show(
    id: Annotated[str, typer.Argument(metavar="ID")],
    json: Json = False,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Show one schedule, with its runs and their errors, and why it is waiting."""
    check_name(id, "ID")
    found = asyncio.run(_look_up(Settings.find(amqp_url, database_url, namespace), id))
    if (view := found["schedule"]) is None:
        raise DuelineError(_not_found(id, found["rejections"]))
    if json:
        print_json(view)
        return
    if found["why"]:
        print(f"{plain(found['why']['message'])}\n")
    print_schedule(view)


async def _look_up(settings: Settings, schedule_id: str) -> View:
    """The ledger is enough. RabbitMQ is asked only about what is due, and only if it is set."""
    from dueline._ledger import schema
    from dueline_services.status import one_schedule
    from dueline_services.status.gathering import from_ledger
    from dueline_services.status.reader import StatusReader

    url, names = settings.database_url, settings.names
    async with await schema.open_checked(url, names, "dueline command") as ledger:
        dossier = await one_schedule.read(ledger, schedule_id)
        found = dossier.view(await from_ledger(ledger, dossier.queues))
    if dossier.is_due:
        with contextlib.suppress(WrongCall):
            async with StatusReader(settings, "dueline command") as reader:
                fuller = await reader.schedule(schedule_id, settle=True)
            return fuller if fuller["schedule"] else found
    return found


def _not_found(schedule_id: str, rejections: list[View]) -> str:
    if rejections:
        last = rejections[0]
        advice = f"A command for it was rejected at {last['rejected_at']}: {plain(last['message'])}"
    else:
        advice = (
            "If it was sent, look in `dueline rejected`, and in `dueline status` for commands "
            "that wait."
        )
    return f"The schedule {quoted(schedule_id)} is not found. {advice}"


def print_schedule(view: View) -> None:
    hidden = (
        "runs",
        "earlier_runs",
        "skipped",
        "history",
        "edges",
        "attempts",
        "in_flight",
        *(["payload"] if view["message"] else []),
    )
    print_table(
        None,
        [
            (name.replace("_", " "), shorten(plain(_in_words(name, value)), 2_000))
            for name, value in view.items()
            if name not in hidden and value not in (None, [], {})
        ],
    )
    if runs := view["runs"][: -_RUNS_SHOWN - 1 : -1] + view["earlier_runs"]:
        print()
        print_table(
            ("run", "due at", "state", "attempts", "started at", "next attempt at"),
            [
                [
                    run[k]
                    for k in ("id", "due_at", "state", "attempts", "started_at", "next_attempt_at")
                ]
                for run in runs
            ],
        )
    if view.get("history"):
        _print_task(view)
    if view["skipped"]:
        print()
        print_table(
            ("skipped for", "from", "to", "ticks"),
            [
                (skip["reason"], skip["first_at"], skip["last_at"], skip["ticks"] or "many")
                for skip in reversed(view["skipped"])
            ],
        )
    if errors := [run["error"] for run in view["runs"] if run["error"]]:
        print(f"\n{plain_lines(errors[-1])}")


def _print_task(view: View) -> None:
    print()
    print_table(
        ("moved at", "from", "to", "by"),
        [(it["at"], it["from"], it["to"], _cause(it)) for it in view["history"][-_RUNS_SHOWN:]],
    )
    if view["edges"] and not view["ended_at"]:
        print()
        print_table(
            ("next", "when", "due at", "to"),
            [
                (it["activity"], it["when"], it["due_at"], ", ".join(it["targets"]))
                for it in view["edges"]
            ],
        )


def _cause(step: View) -> str:
    if step["cause"] == "failure":
        return f"{step['activity']}, which failed"
    return f"{step['activity']}, on {step['signal']}" if step["signal"] else step["activity"] or ""


def _in_words(name: str, value: Any) -> object:
    if name == "repeat":
        return ", ".join(f"{key.replace('_', ' ')} {each}" for key, each in value.items())
    return ", ".join(value) if name in ("next_ticks", "tags") else value


def list_(
    state: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only those that carry it.")] = None,
    activity: Annotated[str | None, typer.Option(help="Only those that run it.")] = None,
    limit: Limit = 100,
    json: Json = False,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """List schedules: the live ones, soonest first, and then those that have ended."""
    from dueline._ledger.read import reading

    for name in set(state or ()) - set(get_args(State)):
        raise WrongCall(f"--state is {quoted(name)}. {suggestion(name, get_args(State))}")
    for flag, given in (("--tag", tag), ("--activity", activity)):
        if given is not None:
            check_name(given, flag)
    views = ask(
        Settings.find(amqp_url, database_url, namespace),
        lambda ledger: reading.search(
            ledger, states=state or (), tag=tag, activity=activity, limit=limit + 1
        ),
    )
    _print_rows(
        views,
        limit,
        json,
        "No schedules.",
        {
            "id": lambda view: view["id"],
            "state": lambda view: view["state"],
            "due at": lambda view: view["due_at"],
            "activity": lambda view: view["activity"] or _not_an_activity(view),
            "repeats": lambda view: (it := view["repeat"]) and (it.get("cron") or it["every"]),
            "attempts": lambda view: view["attempts"],
            "tags": lambda view: ", ".join(view["tags"]),
        },
    )


def _not_an_activity(view: View) -> str:
    if not view["workflow"]:
        return "(a message)"
    return f"({view['workflow']}, at {view['stage'] or 'no stage yet'})"


def rejected(
    limit: Limit = 100,
    json: Json = False,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """List rejected commands, newest first. --json has their bytes in full."""
    from dueline._ledger.record import rejections

    settings = Settings.find(amqp_url, database_url, namespace)
    _print_rows(
        ask(settings, lambda ledger: rejections.latest(ledger, limit + 1)),
        limit,
        json,
        "No rejected commands.",
        {
            "rejected at": lambda view: view["rejected_at"],
            "code": lambda view: view["code"],
            "why": lambda view: view["message"],
            "command": lambda view: shorten(" ".join(view.get("body", "(bytes)").split()), 100),
        },
    )


def _print_rows(
    views: list[View],
    limit: int,
    json: bool,
    none: str,
    columns: dict[str, Callable[[View], object]],
) -> None:
    if json:
        print_json(views[:limit])
    elif views:
        print_table(list(columns), [[cell(v) for cell in columns.values()] for v in views[:limit]])
    else:
        print(none)
    if len(views) > limit:
        typer.echo(f"There are more than these {limit}: raise --limit.", err=True)
