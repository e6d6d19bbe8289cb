"""One command for each op. They talk only to the broker, as any producer does."""

import os
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import typer

from dueline import Client, NoAnswer, Receipt, Rejected
from dueline._base.text import quoted
from dueline.errors import WrongCall
from dueline_services.cli import looking
from dueline_services.cli.options import (
    Line,
    with_options,
)
from dueline_services.cli.output import plain, print_json
from dueline_services.cli.repeats import repeat_options

_MESSAGE = "A message instead of an activity"
_DID_NOTHING = ("not_found", "too_late")

Id = Annotated[str, typer.Argument(metavar="ID")]
At = Annotated[str | None, typer.Option(help="An RFC 3339 time, or Unix seconds.")]
Delay = Annotated[str | None, typer.Option(help='From now: 90, "1h30m", "2 days".')]
Timezone = Annotated[
    str | None, typer.Option(help="An IANA name, for --cron, --every, or a time with no offset.")
]
Payload = Annotated[str | None, typer.Option(help="Any JSON.")]
Tags = Annotated[list[str] | None, typer.Option(help="May be repeated.")]
Headers = Annotated[list[str] | None, typer.Option(help="NAME=VALUE; may be repeated.")]
Wait = Annotated[bool, typer.Option(help="Wait for the recorder's answer.")]


@with_options(repeat=repeat_options, line=Line)
def schedule(
    repeat: dict[str, Any],
    activity: Annotated[str | None, typer.Argument(help="The activity's name.")] = None,
    payload: Payload = None,
    id: Annotated[str | None, typer.Option(help="Names it; generated if absent.")] = None,
    at: At = None,
    delay: Delay = None,
    timezone: Timezone = None,
    if_exists: Annotated[str | None, typer.Option(help="keep (the default) or replace.")] = None,
    queue: Annotated[str | None, typer.Option(help="The work queue.")] = None,
    tag: Tags = None,
    header: Headers = None,
    attempts: Annotated[int | None, typer.Option("--attempts", "--retry", help="In all.")] = None,
    backoff: Annotated[str | None, typer.Option(help="The first wait between attempts.")] = None,
    max_backoff: Annotated[str | None, typer.Option(help="The longest wait.")] = None,
    timeout: Annotated[str | None, typer.Option(help="An attempt's time limit.")] = None,
    expires: Annotated[str | None, typer.Option(help="Miss it rather than start so late.")] = None,
    key: Annotated[str | None, typer.Option(help="Runs that share it go one at a time.")] = None,
    exchange: Annotated[str | None, typer.Option(rich_help_panel=_MESSAGE)] = None,
    routing_key: Annotated[str | None, typer.Option(rich_help_panel=_MESSAGE)] = None,
    body: Annotated[str | None, typer.Option(rich_help_panel=_MESSAGE)] = None,
    wait: Wait = True,
    *,
    line: Line,
) -> None:
    """Run an activity, or publish a message, later or again and again."""
    message = _given(exchange=exchange, routing_key=routing_key, body=body)
    command = _given(
        activity=activity,
        payload=_raw_json(payload),
        message=message or None,
        id=id,
        at=at,
        delay=delay,
        timezone=timezone,
        if_exists=if_exists,
        queue=queue,
        tags=tag,
        headers=_pairs(header),
        retry=_given(attempts=attempts, backoff=backoff, max_backoff=max_backoff) or None,
        timeout=timeout,
        expires=expires,
        key=key,
        repeat=repeat or None,
    )
    with line.client() as client:
        _report(_create(client, wait, command), line.json)


@with_options(line=Line)
def start(
    workflow: Annotated[str, typer.Argument(help="The workflow's name.")],
    payload: Payload = None,
    id: Annotated[str | None, typer.Option(help="Names the task; generated if absent.")] = None,
    at: At = None,
    delay: Delay = None,
    timezone: Timezone = None,
    tag: Tags = None,
    header: Headers = None,
    wait: Wait = True,
    *,
    line: Line,
) -> None:
    """Start a task in a workflow."""
    command = _given(op="start", workflow=workflow, id=id, payload=_raw_json(payload), tags=tag)
    command |= _given(at=at, delay=delay, timezone=timezone, headers=_pairs(header))
    with line.client() as client:
        _report(_create(client, wait, command), line.json)


@with_options(line=Line)
def signal(
    id: Id,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    payload: Payload = None,
    stage: Annotated[str | None, typer.Option(help="Apply it only at this stage.")] = None,
    wait: Wait = True,
    *,
    line: Line,
) -> None:
    """Tell a task that something has happened."""
    with line.client() as client:
        _report(client.signal(id, name, _raw_json(payload), stage=stage, wait=wait), line.json)


@with_options(line=Line)
def cancel(
    id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    tag: Annotated[str | None, typer.Option(help="Cancel all that carry it.")] = None,
    wait: Wait = True,
    *,
    line: Line,
) -> None:
    """Cancel a schedule, or all that carry a tag."""
    with line.client() as client:
        _report(client.cancel(id, tag=tag, wait=wait), line.json)


@with_options(line=Line)
def reschedule(
    id: Id,
    at: At = None,
    delay: Delay = None,
    timezone: Timezone = None,
    wait: Wait = True,
    *,
    line: Line,
) -> None:
    """Move a schedule to another time."""
    with line.client() as client:
        _report(client.reschedule(id, at=at, delay=delay, timezone=timezone, wait=wait), line.json)


def _by_id(op: str, help: str) -> Callable[..., None]:
    def command(
        id: Id,
        wait: Wait = True,
        *,
        line: Line,
    ) -> None:
        with line.client() as client:
            _report(getattr(client, op)(id, wait=wait), line.json)

    command.__name__, command.__doc__ = op, help
    return with_options(line=Line)(command)


pause = _by_id("pause", "Hold a schedule until it is resumed.")
resume = _by_id("resume", "Let a paused schedule go on. The pause is not replayed.")
trigger = _by_id("trigger", "Run a schedule now. A repeating one keeps its times.")


@with_options(line=Line)
def retry(
    id: Id,
    run_id: Annotated[str | None, typer.Option(help="One of several runs.")] = None,
    wait: Wait = True,
    *,
    line: Line,
) -> None:
    """Run a failed run again, under the same run id."""
    with line.client() as client:
        _report(client.retry(id, run_id=run_id, wait=wait), line.json)


@with_options(line=Line)
def get(
    id: Id,
    *,
    line: Line,
) -> None:
    """Like `show`, but through the broker."""
    with line.client() as client:
        receipt = client.get(id)
    if receipt.schedule and not line.json:
        looking.print_schedule(receipt.schedule)
    else:
        _report(receipt, line.json)


def _create(client: Client, wait: bool, command: dict[str, Any]) -> Receipt:
    try:
        return client._send(wait, **command)
    except NoAnswer as error:  # all that it needs is to be accepted
        typer.echo(f"dueline: {error}", err=True)
        return Receipt("accepted", error.ids[0])


def _report(receipt: Receipt, json: bool) -> None:
    if json:
        print_json(receipt)
    else:
        subject = f"{receipt.count} schedule(s)" if receipt.id is None else plain(receipt.id)
        notes = [f"it is {receipt.state}"] if receipt.state not in (None, receipt.outcome) else []
        notes += ["a run is still out"] if receipt.in_flight else []
        print(f"{receipt.outcome}: {subject}" + (f" ({'; '.join(notes)})" if notes else ""))
    if receipt.outcome in _DID_NOTHING:
        raise typer.Exit(1)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _pairs(texts: list[str] | None) -> dict[str, str] | None:
    return dict(map(_pair, texts)) if texts else None


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise WrongCall(f"--header is {quoted(text)}. Write NAME=VALUE.")
    return name, value


def _raw_json(text: str | None) -> msgspec.Raw | None:
    if text is None:
        return None
    try:
        return msgspec.json.decode(os.fsencode(text), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        raise Rejected(
            "invalid_json",
            f"--payload is {quoted(text)}, which is not JSON. "
            """Write it as '{"user": 42}', or '"text"' for a string.""",
        ) from None
