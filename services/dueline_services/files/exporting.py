"""Turn a snapshot of the ledger into commands."""

from collections.abc import Callable
from dataclasses import dataclass

from dueline._commands.exports import queue_commands, to_commands
from dueline._ledger import Ledger
from dueline._ledger.read.exporting import snapshot
from dueline_services.files.raw_command import Fields


@dataclass
class ExportCounts:
    read: int = 0
    written: int = 0
    task_runs_out: int = 0  # tasks' runs that were sent and have not ended
    runs_out: int = 0  # schedules' runs that were sent and have not ended, written or not


async def export_ledger(
    ledger: Ledger,
    write: Callable[[Fields], None],
    progress: Callable[[int, int], None],
    *,
    runs_out: bool,
) -> ExportCounts:
    counts = ExportCounts()
    async with snapshot(ledger) as taken:
        for queue in await taken.queues():
            for command in queue_commands(*queue):
                write(command)
        async for page in taken.pages():
            for row in page:
                commands = to_commands(row)
                counts.task_runs_out += row.kind == "edge" and row.in_flight and not row.stopped_by
                counts.runs_out += bool(commands) and row.in_flight
                if commands and (runs_out or not row.in_flight):
                    counts.written += 1
                    for command in commands:
                        write(command)
            counts.read += len(page)
            progress(counts.read, taken.rows)
    return counts
