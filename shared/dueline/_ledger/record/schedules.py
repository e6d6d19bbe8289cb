"""Write what the rules made of locked schedules. All of it runs inside a transaction."""

from collections.abc import Collection

import msgspec

from dueline._ledger.connection import Ledger, as_json, column, numbers
from dueline._ledger.prepared import Prepared
from dueline._model.options import NO_OPTIONS, encode_options
from dueline._model.schedule import Schedule
from dueline._protocol.messages import Outcome
from dueline._rules.commands import Book
from dueline._rules.outcomes import Failure

_GIVEN = """
    json_to_recordset(%(rows)s) given (
        serial bigint, due_us bigint, wake_us bigint, state text, version bigint, holds_id boolean,
        stopped_by text, epoch bigint, leased boolean, attempts integer, attempts_forgiven integer,
        interruptions integer, deferrals integer, started_us bigint, error text, repeat text,
        has_turn boolean)
"""


class _Ended(msgspec.Struct, omit_defaults=True, gc=False):
    """What may have changed in a row since it was read."""

    serial: int
    version: int
    due_us: int
    state: str
    attempts: int
    started_us: int | None = None
    interruptions: int = 0
    error: str | None = None
    repeat: str | None = None


async def reserve_serials(ledger: Ledger, count: int) -> list[int]:
    if not count:
        return []
    rows = await ledger.fetch(
        Prepared("select json_agg(nextval('{ns}.serials')) from generate_series(1, %(count)s)"),
        count=count,
    )
    serials: list[int] = rows[0][0]
    return serials


def write_book(ledger: Ledger, book: Book, now_us: int, parked: Collection[int]) -> None:
    """Old uses of an id go before new ones, because only one may hold it at a time.

    The new rows in `parked` go straight to wait for their queue.
    """
    # A triggered run copies its series, so it goes in while that is there to copy.
    of_new = [run for run in book.triggered if run.series in book.created]
    _insert_triggered(ledger, [r for r in book.triggered if r.series not in book.created], now_us)
    if book.discarded:
        ledger.write(
            "delete from {ns}.schedules where serial = any(%(serials)s::bigint[])",
            serials=numbers(schedule.serial for schedule in book.discarded),
        )
    save(ledger, [row for row in book.changed.values() if row.series not in book.created], now_us)
    if book.created:
        _insert(ledger, book, now_us, parked)
        _insert_triggered(ledger, of_new, now_us)
        new_rows = [*(new for new, _ in book.created.values()), *of_new]
        save(ledger, [new for new in new_rows if new.version > 1], now_us)


def _insert(ledger: Ledger, book: Book, now_us: int, parked: Collection[int]) -> None:
    """Not with COPY: no timeout frees the locks of a client that freezes in the middle of one.

    The usual value of a column travels as null, since a column of nulls costs nothing to send.
    """
    rows = [new for new, _ in book.created.values()]
    commands = [command for _, command in book.created.values()]
    activities, one_activity = _varied_or_one([it.activity for it in commands])
    queues, one_queue = _varied_or_one([it.queue for it in commands])
    ledger.write(
        Prepared("""
        insert into {ns}.schedules (serial, slot, due_us, wake_us, created_us, holds_id, id, run_id,
                                    options, payload, activity, queue, tags, repeat, key, parked,
                                    role, expires_us)
        select serial, slot, due_us, case when role is null then coalesce(wake_us, due_us) end,
               %(now_us)s, coalesce(holds_id, true), id, run_id, coalesce(options, '{}'),
               coalesce(decode(payload, 'base64'), 'null'), coalesce(activity, %(one_activity)s),
               coalesce(queue, %(one_queue)s),
               case when tags is not null then array(select json_array_elements_text(tags)) end,
               repeat, key, parked, role, expires_us
        from (select unnest(%(serials)s::bigint[]), unnest(%(slots)s::smallint[]),
                     unnest(%(dues)s::bigint[]), unnest(%(wakes)s::bigint[]),
                     unnest(%(holders)s::boolean[]), unnest(%(ids)s::text[]),
                     unnest(%(run_ids)s::text[]), unnest(%(options)s::text[]),
                     unnest(%(payloads)s::text[]), unnest(%(activities)s::text[]),
                     unnest(%(queues)s::text[]), unnest(%(tags)s::json[]),
                     unnest(%(repeats)s::text[]), unnest(%(keys)s::text[]),
                     unnest(%(parked)s::text[]), unnest(%(roles)s::text[]),
                     unnest(%(expiries)s::bigint[])
        ) new (serial, slot, due_us, wake_us, holds_id, id, run_id, options, payload, activity,
               queue, tags, repeat, key, parked, role, expires_us)
        """),
        serials=column([it.serial for it in rows]),
        slots=column([it.slot for it in rows]),
        dues=column([it.due_us for it in rows]),
        wakes=column([None if it.wake_us == it.due_us else it.wake_us for it in rows]),
        holders=column([None if it.holds_id and it.live else False for it in rows]),
        ids=column([it.id for it in rows]),
        run_ids=column([it.run_id for it in rows]),
        options=column(
            [None if it.options is NO_OPTIONS else encode_options(it.options) for it in commands]
        ),
        payloads=column([None if it.payload == b"null" else it.payload for it in commands]),
        activities=activities,
        one_activity=one_activity,
        queues=queues,
        one_queue=one_queue,
        tags=column([as_json(it.tags) if it.tags else None for it in commands]),
        repeats=column([it.repeat for it in rows]),
        keys=column([it.key for it in rows]),
        parked=column(["queue" if it.serial in parked else None for it in rows]),
        roles=column([it.role for it in rows]),
        expiries=column([it.options.expires_us for it in commands]),
        now_us=now_us,
    )


def _varied_or_one(names: list[str | None]) -> tuple[str, str | None]:
    """A column, or else an empty one and the name that every row has."""
    return (column([]), names[0]) if names.count(names[0]) == len(names) else (column(names), None)


def _insert_triggered(ledger: Ledger, runs: list[Schedule], now_us: int) -> None:
    if not runs:
        return
    ledger.write(
        """
        insert into {ns}.schedules (serial, series, holds_id, run_id, due_us, wake_us, created_us,
                                    id, slot, key, expires_us, activity, queue, tags, options,
                                    payload)
        select run.serial, run.series, false, run.run_id, %(now_us)s, %(now_us)s, %(now_us)s,
               id, slot, key, expires_us, activity, queue, tags, options, payload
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
        Prepared(f"""
        update {{ns}}.schedules s
        set (due_us, wake_us, state, version, holds_id, stopped_by, epoch, leased, attempts,
             attempts_forgiven, interruptions, deferrals, started_us, error, repeat, has_turn,
             parked)
          = (given.due_us, given.wake_us, given.state, given.version, given.holds_id,
             given.stopped_by, given.epoch, given.leased, given.attempts, given.attempts_forgiven,
             given.interruptions, given.deferrals, given.started_us, coalesce(given.error, s.error),
             given.repeat, given.has_turn, null)
        from {_GIVEN}
        where s.serial = any(%(serials)s::bigint[]) and s.serial = given.serial
        """),
        rows=as_json(schedules),
        serials=numbers(schedule.serial for schedule in schedules),
    )


def _end(ledger: Ledger, schedules: list[Schedule], now_us: int) -> None:
    ended = [
        _Ended(
            it.serial,
            it.version,
            it.due_us,
            it.state,
            it.attempts,
            it.started_us,
            it.interruptions,
            it.error,
            it.repeat,
        )
        for it in schedules
    ]
    ledger.write(
        Prepared("""
        with gone as (
            delete from {ns}.schedules where serial = any(%(serials)s::bigint[]) returning *)
        insert into {ns}.history (serial, version, due_us, created_us, started_us, ended_us,
                                    dispatch, attempts, interruptions, slot, state, id, run_id,
                                    activity, queue, tags, error, options, payload, series, repeat,
                                    key, role)
        select serial, given.version, given.due_us, created_us, given.started_us, %(now_us)s,
               dispatch, given.attempts, coalesce(given.interruptions, 0), slot, given.state, id,
               run_id, activity, queue, tags,
               case when given.state <> 'succeeded' then coalesce(given.error, gone.error) end,
               options, payload, series, given.repeat, key, role
        from gone join json_to_recordset(%(rows)s) given (
            serial bigint, version bigint, due_us bigint, state text, attempts integer,
            started_us bigint, interruptions integer, error text, repeat text) using (serial)
        """),
        rows=as_json(ended),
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
                                    run_id, activity, queue, tags, error, options, payload, series,
                                    key, role)
        select serial, %(version)s, due_us, %(wake_us)s, created_us, started_us,
               dispatch, %(attempts)s, %(attempts_forgiven)s, slot, %(holds_id)s, id,
               run_id, activity, queue, tags, error, options, payload, series, key, role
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
