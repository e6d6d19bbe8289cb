"""The commands that would make a live row again in an empty namespace.

People keep exports, so whatever is written here must be understood by every later release.
"""

from typing import Any

import msgspec

from dueline._base import limits
from dueline._base.times import format_time
from dueline._commands import wire
from dueline._commands.message import to_wire
from dueline._commands.repeat import repeat_to_wire
from dueline._commands.workflow import position_to_wire
from dueline._model.graph import decode_graph
from dueline._model.options import decode_options
from dueline._model.schedule import Schedule
from dueline._model.series import decode_series
from dueline._model.task import Task, decode_task
from dueline._views.schedules import option_fields


class Live(Schedule, gc=False):
    """A whole live row. A task comes with its graph."""

    activity: str | None = None
    queue: str | None = None
    tags: list[str] | None = None
    options: str = "{}"
    payload: bytes = b"null"
    task: str | None = None
    graph: str | None = None


def to_commands(row: Live) -> list[dict[str, Any]]:
    """A row that only has to finish its last attempt gives no command."""
    series = decode_series(row.repeat) if row.repeat else None
    if row.stopped_by or row.kind == "edge" or (series and series.upcoming_us is None):
        return []
    if row.task:
        return _task_commands(row, decode_task(row.task))
    options = decode_options(row.options)
    schedule_id = row.id if row.holds_id else _own_id(row)
    fields = {"v": wire.VERSION, "id": schedule_id}
    fields |= repeat_to_wire(series) if series else {"at": format_time(row.due_us)}
    if options.message:
        fields["message"] = to_wire(options.message, row.payload)
    else:
        fields |= {"activity": row.activity, "queue": row.queue}
        if row.payload != b"null":
            fields["payload"] = msgspec.Raw(row.payload)
    shown = option_fields(options)
    fields |= {"key": row.key, "tags": row.tags or None, **shown}
    retry = shown["retry"] and _given(shown["retry"])
    fields |= {"headers": options.headers or None, "retry": retry}
    if row.has_started:  # it started in time, and the copy would now be missed
        del fields["expires"]
    pause = {"v": wire.VERSION, "op": "pause", "id": schedule_id}
    return [_given(fields), pause] if row.state == "paused" else [_given(fields)]


def _task_commands(row: Live, task: Task) -> list[dict[str, Any]]:
    head = {"v": wire.VERSION, "id": row.id}
    start = head | {"op": "start", "workflow": task.workflow, "payload": msgspec.Raw(row.payload)}
    start |= {"tags": row.tags or None, "headers": task.headers or None}
    later = [head | {"op": "pause"}] if row.state == "paused" else []
    if row.graph:
        start["position"] = msgspec.to_builtins(position_to_wire(task, decode_graph(row.graph)))
    else:
        start["at"] = format_time(task.entered_us)
        for it in task.signals:
            signal = {"name": it.name, "stage": it.stage, "payload": msgspec.Raw(it.payload)}
            later.append(head | {"op": "signal"} | signal)
    return [_given(command) for command in (start, *later)]


def queue_commands(queue: str, paused: bool, rate: str | None) -> list[dict[str, Any]]:
    """These go before the schedules, or else a parked backlog would all run at once."""
    head = {"v": wire.VERSION, "queue": queue}
    pause, limit = head | {"op": "pause_queue"}, head | {"op": "limit_queue", "rate": rate}
    return [command for command, applies in ((pause, paused), (limit, rate)) if applies]


def _own_id(row: Live) -> str:
    """An id for a run that does not hold its id: a series' run, or a replaced one."""
    suffix = f"~{row.run_id}"
    return row.id.encode()[: limits.NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
