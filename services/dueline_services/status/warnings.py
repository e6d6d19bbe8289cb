"""What is wrong with a cluster, in plain words. It does no I/O."""

from collections.abc import Iterator

from dueline._views.cluster import MOST, Problem
from dueline_services.status.snapshot import Snapshot

_PILE = 1_000
_MEANWHILE = {
    "PostgreSQL": "Commands wait in RabbitMQ, and nothing is dispatched until it is back.",
    "RabbitMQ": "No command is taken, and nothing is dispatched until it is back.",
}

Problems = Iterator[tuple[str, str]]


def of(snapshot: Snapshot) -> list[Problem]:
    """The gravest first. What cannot be known while a server is down is not guessed at."""
    found = [*_of_servers(snapshot)]
    if "RabbitMQ" not in snapshot.down:
        # Without the ledger, nodes and recorders are away too, and come back with it.
        if "PostgreSQL" not in snapshot.down and not snapshot.alarm:
            found += [*_of_nodes(snapshot), *_of_recorders(snapshot)]
        found += _of_runners(snapshot)
    found += _of_workflows(snapshot)
    return [Problem(code, message) for code, message in found]


def _of_servers(snapshot: Snapshot) -> Problems:
    for server, why in snapshot.down.items():
        yield f"{server.lower()}_down", f"{why} {_MEANWHILE[server]}"
    if snapshot.alarm:
        yield (
            "broker_alarm",
            "RabbitMQ has a memory or disk alarm and takes no messages, so nothing is recorded or "
            "dispatched. Free memory or disk there: `rabbitmq-diagnostics alarms` says which.",
        )


def _of_nodes(snapshot: Snapshot) -> Problems:
    if snapshot.has_no_node:
        yield "no_node", "No node is running, so nothing will be dispatched. Start `dueline node`."
    elif snapshot.members.is_complete:
        by_owner: dict[str | None, list[str]] = {}
        for shard, owner in snapshot.unserved.items():
            by_owner.setdefault(owner, []).append(str(shard))
        for owner, shards in by_owner.items():
            these = f"Nothing is dispatched for shard(s) {', '.join(shards)}"
            if owner is None:
                yield "unowned_shard", f"{these}, which no node owns. See the nodes' logs."
            else:
                yield (
                    "silent_owner",
                    f"{these}: their owner, {owner}, is silent or stuck. Restart it, and see in "
                    "the other nodes' logs why they have not taken over.",
                )


def _of_recorders(snapshot: Snapshot) -> Problems:
    if snapshot.recorders == 0:
        yield (
            "no_recorder",
            "No recorder is running, so commands and outcomes wait in RabbitMQ. "
            "Start `dueline recorder`.",
        )
    elif snapshot.members.is_complete and not snapshot.members.recorders:
        yield "silent_recorder", "A recorder is connected, but has gone silent. Restart it."
    for code, count, what in (
        ("commands_piling_up", snapshot.commands_waiting, "command messages wait in RabbitMQ"),
        ("outcomes_piling_up", snapshot.outcomes_waiting, "outcome messages wait in RabbitMQ"),
        ("outbox_piling_up", snapshot.outbox, "commands wait in the outbox"),
    ):
        if count and count >= _PILE:
            yield (
                code,
                f"{_about(count)} {what}. If that number does not fall, see the recorders' logs "
                "and the load on PostgreSQL.",
            )


def _of_runners(snapshot: Snapshot) -> Problems:
    for queue in snapshot.queues:
        if queue.messages and not queue.runners:
            yield (
                "no_runner",
                f"The queue `{queue.name}` has work waiting and no runner. "
                f"Start `dueline runner MODULE:APP --queue {queue.name}`.",
            )
    for activity, name in snapshot.deferred:
        if snapshot.lacks(activity, name):
            yield (
                "unknown_activity",
                f"Runs wait for the activity `{activity}`, which no runner of the queue `{name}` "
                "has. Start one that has it, or cancel them.",
            )


def _of_workflows(snapshot: Snapshot) -> Problems:
    for workflow, tasks in sorted(snapshot.workflows.unregistered().items()):
        yield (
            "unregistered_workflow",
            f"{_about(tasks)} task(s) wait for the workflow `{workflow}`, which no runner has "
            "registered. Start a runner whose app defines it, or cancel them.",
        )
    for (workflow, activity, queue), tasks in sorted(snapshot.workflows.needs().items()):
        if snapshot.lacks(activity, queue):
            yield (
                "missing_activity",
                f"{_about(tasks)} live task(s) of `{workflow}` may need the activity "
                f"`{activity}`, which no runner of the queue `{queue}` has. Start one that has it.",
            )


def _about(count: int) -> str:
    return f"Over {MOST:,}" if count > MOST else f"{count:,}"
