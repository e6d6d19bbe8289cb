"""Workflows and their tasks, as a recorder reads and writes them inside its transaction."""

import hashlib
from collections.abc import Collection

import msgspec

from dueline._ledger.connection import Ledger, as_json, numbers
from dueline._ledger.prepared import Prepared
from dueline._model.graph import Graph, decode_graph
from dueline._model.options import encode_options
from dueline._model.task import UNREGISTERED, Workflows, decode_task
from dueline._rules.changes import Changes


async def load(ledger: Ledger, serials: Collection[int], names: Collection[str]) -> Workflows:
    """These tasks with their graphs, and the current graph of each of these workflows."""
    rows = await ledger.fetch(
        Prepared("""
        with found as materialized (
            select * from {ns}.tasks where serial = any(%(serials)s::bigint[]))
        select serial, null, version, false, task from found
        union all
        select null, name, version, is_current, graph from {ns}.workflows
        where name = any(array(select workflow from found
                               union select json_array_elements_text(%(names)s)))
          and (is_current or (name, version) in (select workflow, version from found))
        """),
        serials=numbers(serials),
        names=as_json(names),
    )
    workflows = Workflows()
    for serial, name, version, is_current, text in rows:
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
    [(version,)] = await ledger.fetch(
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
    return int(version)


async def awaiting_graph(ledger: Ledger, workflow: str, limit: int) -> list[int]:
    rows = await ledger.fetch(
        """
        select serial from {ns}.tasks
        where workflow = %(workflow)s and version = %(version)s and stage = ''
          and state in ('scheduled', 'paused')
        limit %(limit)s
        """,
        workflow=workflow,
        version=UNREGISTERED,
        limit=limit,
    )
    return [serial for (serial,) in rows]


def write_payloads(ledger: Ledger, changes: Changes) -> None:
    """Before the rows are saved, since a task that has ended takes its payload to the history."""
    if changes.payloads:
        ledger.write(
            Prepared("""
            update {ns}.schedules s set payload = decode(given.value, 'base64')
            from json_each_text(%(payloads)s) given
            where s.serial = any(%(serials)s::bigint[]) and s.serial = given.key::bigint
            """),
            payloads=as_json(changes.payloads),
            serials=numbers(changes.payloads),
        )


def write(ledger: Ledger, changes: Changes, now_us: int) -> None:
    """After the rows are saved, since a run that is armed copies its task's."""
    if changes.tasks:
        _save(ledger, changes)
    if changes.armed:
        _arm(ledger, changes, now_us)
    if changes.given_up:
        ledger.write(
            """
            update {ns}.history set state = 'cancelled', ended_us = %(now_us)s
            where serial = any(%(serials)s::bigint[])
            """,
            serials=numbers(changes.given_up),
            now_us=now_us,
        )
    if changes.steps:
        ledger.write(
            Prepared("""
            insert into {ns}.steps
            select * from json_populate_recordset(null::{ns}.steps, %(rows)s)
            """),
            rows=as_json(changes.steps),
        )


def _save(ledger: Ledger, changes: Changes) -> None:
    rows = [
        {"serial": serial, "version": task.version, "workflow": task.workflow, "state": row.state}
        | {"stage": task.stage or "", "task": msgspec.json.encode(task).decode()}
        for serial, (row, task) in changes.tasks.items()
    ]
    ledger.write(
        Prepared("""
        insert into {ns}.tasks select * from json_populate_recordset(null::{ns}.tasks, %(rows)s)
        on conflict (serial) do update
        set (version, stage, state, task)
          = (excluded.version, excluded.stage, excluded.state, excluded.task)
        """),
        rows=as_json(rows),
    )


def _arm(ledger: Ledger, changes: Changes, now_us: int) -> None:
    rows = [
        msgspec.structs.asdict(run)
        | {"activity": activity, "queue": queue, "options": encode_options(options)}
        for run, activity, queue, options in changes.armed.values()
    ]
    ledger.write(
        Prepared("""
        insert into {ns}.schedules (serial, series, role, holds_id, version, state, run_id, due_us,
                                    wake_us, created_us, activity, queue, options, id, slot, tags,
                                    payload)
        select run.serial, run.series, 'edge', false, run.version, run.state, run.run_id,
               run.due_us, run.wake_us, %(now_us)s, run.activity, run.queue, run.options, id, slot,
               tags, payload
        from json_to_recordset(%(rows)s) run (
            serial bigint, series bigint, version bigint, state text, run_id text, due_us bigint,
            wake_us bigint, activity text, queue text, options text)
        join {ns}.schedules task on task.serial = run.series
        where task.serial = any(%(tasks)s::bigint[])
        """),
        rows=as_json(rows),
        tasks=numbers({armed.run.series for armed in changes.armed.values()}),
        now_us=now_us,
    )
