"""Settles outcomes. One is harmless twice, or out of order."""

from collections.abc import Callable, Iterator

from dueline._model.schedule import Schedule
from dueline._protocol.messages import Kind, Outcome
from dueline._rules.apply.books import open_book
from dueline._rules.apply.store import Store
from dueline._rules.outcomes import settle
from dueline._rules.repeating import run_ended


async def settle_all(
    store: Store,
    outcomes: list[Outcome],
    now_us: int,
    chance: Callable[[], float],
    tokens: Iterator[str],
) -> list[Schedule]:
    """Return the rows that changed. `chance` gives the jitter of each wait."""
    locked = await store.live_with_holders({outcome.ticket.serial for outcome in outcomes})
    by_serial = {schedule.serial: schedule for schedule in locked}
    series_by_id = {schedule.id: schedule for schedule in locked if schedule.repeat}
    before = {schedule.serial: (schedule.version, schedule.stopped_by) for schedule in locked}
    failures, too_late = [], []
    ended_edges: list[tuple[Schedule, Outcome]] = []
    for outcome in outcomes:
        schedule = by_serial.get(outcome.ticket.serial)
        if schedule is None or not schedule.live or schedule.has_runs:
            too_late += [outcome] if outcome.kind is Kind.SUCCEEDED else []
            continue
        if failure := settle(schedule, outcome, now_us, chance()):
            failures.append(failure)
        if not schedule.live and schedule.role == "edge":
            ended_edges.append((schedule, outcome))
        if not schedule.live and (series := series_by_id.get(schedule.id)):
            # By the runner's clock, which knows better than a recorder that was away.
            run_ended(series, schedule, min(outcome.ended_us or now_us, now_us), now_us)
    changed = [each for each in locked if (each.version, each.stopped_by) != before[each.serial]]
    store.save(changed)
    store.correct_missed(too_late)
    store.add_failures(failures)
    if moves := [(run, it) for run, it in ended_edges if run.series in by_serial]:
        rows = [row for row in locked if row.role and row.live]
        book = await open_book(store, rows, now_us, tokens, moves=len(moves))
        for run, outcome in moves:
            book.journey(by_serial[run.series]).run_ended(run, outcome)
        store.write_book(book)
    return changed
