"""Workflows and their tasks, as a recorder reads and writes them inside its transaction."""

import hashlib
from collections.abc import Collection

import sqlalchemy as sa

from dueline._ledger.connection import Ledger
from dueline._ledger.prepared import Prepared
from dueline._ledger.statements import (
    among,
    array,
    as_json,
    insert_records,
    or_update,
    records,
    sql,
)
from dueline._ledger.tables import history, schedules, steps, tasks
from dueline._model.graph import Graph, decode_graph
from dueline._model.task import UNREGISTERED, Workflows, decode_task
from dueline._rules.changes import Changes

_LOAD = Prepared("""
    with found as materialized (
        select serial, workflow, version, task from {ns}.tasks
        where serial = any(%(serials)s::bigint[]))
    select serial, null, version, false, task from found
    union all
    select null, name, version, is_current, graph from {ns}.workflows
    where name = any(array(select workflow from found) || %(names)s::text[])
      and (is_current or (name, version) in (select workflow, version from found))
""")
_SAVE = Prepared(sql(or_update(insert_records(tasks, tasks.c.keys()))))
_ADD_STEPS = Prepared(sql(insert_records(steps, steps.c.keys())))
_given = records(schedules, ("serial", "payload")).c
_SET_PAYLOADS = Prepared(
    sql(
        sa.update(schedules)
        .where(among(schedules.c.serial, "serials"), schedules.c.serial == _given.serial)
        .values(payload=_given.payload)
    )
)


async def load(ledger: Ledger, serials: Collection[int], names: Collection[str]) -> Workflows:
    """These tasks with their graphs, and the current graph of each of these workflows."""
    workflows = Workflows()
    found = await ledger.fetch(_LOAD, serials=array(serials), names=array(names))
    for serial, name, version, is_current, text in found:
        if serial is not None:
            workflows.tasks[serial] = decode_task(text)
            continue
        workflows.graphs[name, version] = decode_graph(text)
        if is_current:
            workflows.current[name] = version
    return workflows


async def register(ledger: Ledger, graph: Graph, *, as_current: bool) -> int:
    """Return its version, which is new only if the graph is. Only the active recorder does this."""
    text = graph.encode()
    version: int = await ledger.fetch_value(
        """
        insert into {ns}.workflows (name, version, registered_us, digest, graph)
        select %(name)s, coalesce(max(version), 0) + 1, {now}, %(digest)s, %(graph)s
        from {ns}.workflows where name = %(name)s
        on conflict (name, digest) do nothing;
        update {ns}.workflows set is_current = not is_current
        where name = %(name)s and %(as_current)s and is_current <> (digest = %(digest)s);
        select version from {ns}.workflows where name = %(name)s and digest = %(digest)s
        """,
        name=graph.name,
        graph=text,
        digest=hashlib.sha256(text.encode()).hexdigest()[:32],
        as_current=as_current,
    )
    return version


async def awaiting_graph(ledger: Ledger, workflow: str, limit: int) -> list[int]:
    waiting = sa.select(tasks.c.serial).filter_by(workflow=workflow, version=UNREGISTERED, stage="")
    live = waiting.where(tasks.c.state.in_(["scheduled", "paused"]))
    return [serial for (serial,) in await ledger.fetch(live.limit(limit))]


def write_payloads(ledger: Ledger, payloads: dict[int, bytes]) -> None:
    if payloads:
        given = [{"serial": serial, "payload": payload} for serial, payload in payloads.items()]
        ledger.write(_SET_PAYLOADS, rows=as_json(given), serials=array(payloads))


def write(ledger: Ledger, changes: Changes, now_us: int) -> None:
    if changes.tasks:
        saved = [
            {"serial": serial, "version": task.version, "workflow": task.workflow}
            | {"stage": task.stage or "", "state": row.state, "task": as_json(task)}
            for serial, (row, task) in changes.tasks.items()
        ]
        ledger.write(_SAVE, rows=as_json(saved))
    if changes.given_up:
        given_up = sa.update(history).where(history.c.serial.in_(changes.given_up))
        ledger.write(given_up.values(state="cancelled", ended_us=now_us))
    if changes.steps:
        ledger.write(_ADD_STEPS, rows=as_json(changes.steps))
