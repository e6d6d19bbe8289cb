"""Lock schedules, and write what the rules made of them. All of it runs inside a transaction."""

from collections.abc import Collection, Iterable

import msgspec

from dueline.book import Book
from dueline.formats import Hint, Outcome
from dueline.ledger.connection import Ledger, as_json, numbers
from dueline.outcomes import Failure
from dueline.schedule import Schedule
from dueline.terms import encode_terms

_FIELDS = [name for name in Schedule.__struct_fields__ if name not in ("late_us", "error")]
_NOT_IN_HISTORY = {
    "wake_us": "null",
    "epoch": "null",
    "holds_id": "false",
    "stopped_by": "null",
    "leased": "false",
    "is_tick": "false",
    "attempts_forgiven": "0",
    "deferrals": "0",
}
_LIVE = ", ".join(_FIELDS)
_ENDED = ", ".join(_NOT_IN_HISTORY.get(name, name) for name in _FIELDS)
_GIVEN = """
    json_to_recordset(%(rows)s) given (
        serial bigint, due_us bigint, wake_us bigint, state text, version bigint, holds_id boolean,
        stopped_by text, epoch bigint, leased boolean, attempts integer, attempts_forgiven integer,
        interruptions integer, deferrals integer, started_us bigint, error text, repeat text)
"""
_IDS = "array(select json_array_elements_text(%(ids)s))"


class _New(msgspec.Struct, omit_defaults=True, gc=False):
    serial: int
    id: str
    slot: int
    run_id: str
    due_us: int
    wake_us: int
    terms: str
    payload: bytes
    activity: str | None = None
    queue: str | None = None
    tags: list[str] | None = None
    repeat: str | None = None
    series: int = 0
    holds_id: bool = True


async def lock_by_serial(ledger: Ledger, serials: Iterable[int]) -> list[Schedule]:
    return await _lock(ledger, "serial = any(%(serials)s::bigint[])", serials=numbers(serials))


async def lock_with_series(ledger: Ledger, serials: Iterable[int]) -> list[Schedule]:
    """These runs, and each series that has the id of one of them and so may be waiting for it."""
    return await _lock(
        ledger,
        """serial = any(%(serials)s::bigint[] || array(
            select serial from {ns}.schedules
            where holds_id and repeat is not null and id = any(array(
                select id from {ns}.schedules
                where serial = any(%(serials)s::bigint[]) and not holds_id))))""",
        serials=numbers(serials),
    )


async def lock_by_id(ledger: Ledger, ids: Collection[str]) -> list[Schedule]:
    if not ids:
        return []
    rows = await _lock(ledger, f"id = any({_IDS})", ids=as_json(ids))
    if any(row.repeat for row in rows):
        # While we waited for a series, a node may have added a run that we could not yet see.
        rows = await _lock(ledger, f"id = any({_IDS})", ids=as_json(ids))
    return rows


async def serials_with_tag(ledger: Ledger, tag: str) -> list[int]:
    rows = await ledger.fetch(
        """
        select array(select serial from {ns}.schedules
                     where tags is not null and tags @> array[%(tag)s] order by serial)
        """,
        tag=tag,
    )
    serials: list[int] = rows[0][0]
    return serials


async def _lock(ledger: Ledger, condition: str, **parameters: str) -> list[Schedule]:
    # Always in the order of serials, so that two recorders seldom deadlock. The `+ 0` keeps the
    # planner from walking the whole primary key to get that order.
    rows = await ledger.fetch(
        f"select {_LIVE} from {{ns}}.schedules where {condition} order by serial + 0 for update",
        **parameters,
    )
    return [Schedule(*row) for row in rows]


async def latest_ended(ledger: Ledger, ids: Collection[str]) -> list[Schedule]:
    """Call this after locking the live ones, which may have been ending at that moment."""
    if not ids:
        return []
    rows = await ledger.fetch(
        f"""
        select {_ENDED} from {{ns}}.history where serial = any(array(
            select (select max(serial) from {{ns}}.history where id = wanted and series = 0)
            from unnest({_IDS}) wanted))
        """,
        ids=as_json(ids),
    )
    return [Schedule(*row) for row in rows]


async def ended_run(ledger: Ledger, schedule_id: str, run_id: str) -> Schedule | None:
    rows = await ledger.fetch(
        f"select {_ENDED} from {{ns}}.history where id = %(id)s and run_id = %(run_id)s",
        id=schedule_id,
        run_id=run_id,
    )
    return Schedule(*rows[0]) if rows else None


async def last_failed_run(ledger: Ledger, series: Schedule) -> Schedule | None:
    rows = await ledger.fetch(
        f"""
        select {_ENDED} from {{ns}}.history
        where id = %(id)s and series = %(series)s and state || '' = 'failed'
        order by serial desc limit 1
        """,
        id=series.id,
        series=series.serial,
    )
    return Schedule(*rows[0]) if rows else None


async def timers(ledger: Ledger, serials: Iterable[int]) -> list[tuple[int, Hint]]:
    """The slot and the present timer of each of these that is live."""
    rows = await ledger.fetch(
        """
        select slot, serial, version, wake_us from {ns}.schedules
        where serial = any(%(serials)s::bigint[])
        """,
        serials=numbers(serials),
    )
    return [(row[0], row[1:]) for row in rows]


async def reserve_serials(ledger: Ledger, count: int) -> list[int]:
    if not count:
        return []
    rows = await ledger.fetch(
        "select json_agg(nextval('{ns}.serials')) from generate_series(1, %(count)s)", count=count
    )
    serials: list[int] = rows[0][0]
    return serials


def write_book(ledger: Ledger, book: Book, now_us: int) -> None:
    """Old uses of an id go before new ones, because only one may hold it at a time."""
    if book.triggered:
        _insert_triggered(ledger, book.triggered, now_us)
    if book.discarded:
        ledger.write(
            "delete from {ns}.schedules where serial = any(%(serials)s::bigint[])",
            serials=numbers(schedule.serial for schedule in book.discarded),
        )
    save(ledger, book.changed.values(), now_us)
    if book.created:
        _insert(ledger, book, now_us)
        save(ledger, [new for new, _ in book.created.values() if new.version > 1], now_us)


def _insert(ledger: Ledger, book: Book, now_us: int) -> None:
    rows = [
        _New(
            new.serial,
            new.id,
            new.slot,
            new.run_id,
            new.due_us,
            new.due_us if new.wake_us is None else new.wake_us,
            encode_terms(command.terms),
            command.payload,
            command.activity,
            command.queue,
            command.tags or None,
            new.repeat,
            new.series,
            new.holds_id and new.live,
        )
        for new, command in book.created.values()
    ]
    ledger.write(
        """
        insert into {ns}.schedules (serial, id, slot, run_id, due_us, wake_us, created_us, terms,
                                    payload, activity, queue, tags, repeat, series, holds_id)
        select serial, id, slot, run_id, due_us, wake_us, %(now_us)s, terms,
               decode(payload, 'base64'), activity, queue, tags, repeat, coalesce(series, 0),
               coalesce(holds_id, true)
        from json_to_recordset(%(rows)s) given (
            serial bigint, id text, slot smallint, run_id text, due_us bigint, wake_us bigint,
            terms text, payload text, activity text, queue text, tags text[], repeat text,
            series bigint, holds_id boolean)
        """,
        rows=as_json(rows),
        now_us=now_us,
    )


def _insert_triggered(ledger: Ledger, runs: list[Schedule], now_us: int) -> None:
    ledger.write(
        """
        insert into {ns}.schedules (serial, series, holds_id, run_id, due_us, wake_us, created_us,
                                    id, slot, activity, queue, tags, terms, payload)
        select run.serial, run.series, false, run.run_id, %(now_us)s, %(now_us)s, %(now_us)s,
               id, slot, activity, queue, tags, terms, payload
        from json_to_recordset(%(rows)s) run (serial bigint, series bigint, run_id text)
        join {ns}.schedules s on s.serial = run.series
        where s.serial = any(%(series)s::bigint[])
        """,
        rows=as_json(runs),
        series=numbers({run.series for run in runs}),
        now_us=now_us,
    )


def save(ledger: Ledger, schedules: Collection[Schedule], now_us: int) -> None:
    """Write locked schedules back. Those that have ended move to the history."""
    if ended := [schedule for schedule in schedules if not schedule.live]:
        _end(ledger, ended, now_us)
    if live := [schedule for schedule in schedules if schedule.live]:
        _update(ledger, live)


def _update(ledger: Ledger, schedules: list[Schedule]) -> None:
    ledger.write(
        f"""
        update {{ns}}.schedules s
        set (due_us, wake_us, state, version, holds_id, stopped_by, epoch, leased, attempts,
             attempts_forgiven, interruptions, deferrals, started_us, error, repeat)
          = (given.due_us, given.wake_us, given.state, given.version, given.holds_id,
             given.stopped_by, given.epoch, given.leased, given.attempts, given.attempts_forgiven,
             given.interruptions, given.deferrals, given.started_us, coalesce(given.error, s.error),
             given.repeat)
        from {_GIVEN}
        where s.serial = any(%(serials)s::bigint[]) and s.serial = given.serial
        """,
        rows=as_json(schedules),
        serials=numbers(schedule.serial for schedule in schedules),
    )


def _end(ledger: Ledger, schedules: list[Schedule], now_us: int) -> None:
    ledger.write(
        f"""
        with gone as (
            delete from {{ns}}.schedules where serial = any(%(serials)s::bigint[]) returning *)
        insert into {{ns}}.history (serial, version, due_us, created_us, started_us, ended_us,
                                    dispatch, attempts, interruptions, slot, state, id, run_id,
                                    activity, queue, tags, error, terms, payload, series, repeat)
        select serial, given.version, given.due_us, created_us, given.started_us, %(now_us)s,
               dispatch, given.attempts, given.interruptions, slot, given.state, id, run_id,
               activity, queue, tags,
               case when given.state <> 'succeeded' then coalesce(given.error, gone.error) end,
               terms, payload, series, given.repeat
        from gone join {_GIVEN} using (serial)
        """,
        rows=as_json(schedules),
        serials=numbers(schedule.serial for schedule in schedules),
        now_us=now_us,
    )


def restore(ledger: Ledger, schedule: Schedule) -> None:
    """Move a revived schedule from the history back among the live."""
    ledger.write(
        """
        with gone as (delete from {ns}.history where serial = %(serial)s returning *)
        insert into {ns}.schedules (serial, version, due_us, wake_us, created_us, started_us,
                                    dispatch, attempts, attempts_forgiven, slot, holds_id, id,
                                    run_id, activity, queue, tags, error, terms, payload, series)
        select serial, %(version)s, due_us, %(wake_us)s, created_us, started_us,
               dispatch, %(attempts)s, %(attempts_forgiven)s, slot, %(holds_id)s, id,
               run_id, activity, queue, tags, error, terms, payload, series
        from gone
        """,
        **msgspec.structs.asdict(schedule),
    )


def add_failures(ledger: Ledger, failures: list[Failure], now_us: int) -> None:
    if failures:
        ledger.write(
            """
            insert into {ns}.failures (serial, attempt, started_us, ended_us, error)
            select serial, attempt, started_us, %(now_us)s, error
            from json_to_recordset(%(rows)s)
                given (serial bigint, attempt integer, started_us bigint, error text)
            """,
            rows=as_json(failures),
            now_us=now_us,
        )


def correct_missed(ledger: Ledger, successes: list[Outcome]) -> None:
    """A second copy of a run can expire while the first, thought lost, goes on to succeed."""
    if successes:
        ledger.write(
            """
            update {ns}.history set state = 'succeeded', attempts = attempts + 1, error = null
            where serial = any(%(serials)s::bigint[]) and state || '' = 'missed'
              and run_id = any(array(select json_array_elements_text(%(run_ids)s)))
            """,
            serials=numbers(outcome.ticket.serial for outcome in successes),
            run_ids=as_json([outcome.ticket.run_id for outcome in successes]),
        )
