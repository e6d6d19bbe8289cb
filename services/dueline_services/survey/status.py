"""Gathers the state of a cluster from both servers."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

import msgspec

from dueline.broker import Connection, connect, topology
from dueline.formats import RunnerBeat
from dueline.ledger import Ledger, census, ownership, queues, reading
from dueline.settings import Settings
from dueline.views import View
from dueline.workflows.census import needs
from dueline_services.survey import warnings
from dueline_services.survey.calling import hear_runners, roll_call


async def gather(ledger: Ledger, settings: Settings) -> View:
    names, tasks = settings.names, await census.take(ledger)
    needed = {queue for _, _, queue in needs(tasks.versions, tasks.counts)}
    async with await connect(settings.amqp_urls, "dueline command") as connection:
        commands = await topology.queue_depth(connection, names.commands)
        outcomes = await topology.queue_depth(connection, names.outcomes)
        work = await _queues(connection, ledger, needed)

        def are_all(runners: list[RunnerBeat]) -> bool:
            heard = Counter(queue for runner in runners for queue in runner.queues)
            return all(heard[queue["name"]] >= queue["runners"] for queue in work)

        async with hear_runners(connection, names, are_all) as runners:
            # Last, because in a memory alarm the broker stops reading a connection that publishes.
            beats = await roll_call(connection, names)
    layout = await ownership.read(ledger)
    return {
        "namespace": names.namespace,
        "warnings": list(warnings.of_workflows(tasks.versions, tasks.counts, runners)),
        "counts": await reading.counts(ledger),
        "recorders": outcomes.consumers if outcomes else 0,
        "commands_waiting": commands.messages if commands else 0,
        "nodes": [
            {
                "id": beat.node,
                "host": beat.host,
                "pid": beat.pid,
                "state": beat.state,
                "shards": sorted(
                    n for n, shard in layout.shards.items() if shard.owner == beat.node
                ),
            }
            for beat in beats
        ],
        "runners": [msgspec.structs.asdict(runner) for runner in runners],
        "queues": work,
    }


async def _queues(connection: Connection, ledger: Ledger, also: Iterable[str]) -> list[View]:
    controls = {n: its for n, its in (await queues.controls(ledger)).items() if its != queues.OPEN}
    views = []
    for name in sorted({*await reading.live_queues(ledger), *controls, *also}):
        depth = await topology.queue_depth(connection, ledger.names.work(name))
        messages, runners = (depth.messages, depth.consumers) if depth else (0, 0)
        control = dataclasses.asdict(controls.get(name, queues.OPEN))
        views.append({"name": name, "messages": messages, "runners": runners} | control)
    return views
