"""One true sentence on why a schedule is waiting. It does no I/O."""

from collections.abc import Sequence

from dueline._base.durations import SECOND
from dueline._base.times import format_time
from dueline._views.schedules import View
from dueline._views.waiting import WaitFacts
from dueline_services.status.snapshot import Queue, Snapshot

_ERROR_CHARACTERS = 120

Reason = tuple[str, str]
"""A code, and the words that follow the subject."""


def why(schedule: View, rows: Sequence[WaitFacts], snapshot: Snapshot, now_us: int) -> View | None:
    """`schedule` is the id's latest use and `rows` are its live rows. None if nothing waits."""
    holder = next((row for row in rows if row.holds_id), None)
    runs = [row for row in rows if not row.holds_id]
    begun = [run for run in runs if run.due_us <= now_us or run.state == "dispatched"]
    if holder and (holder.state == "paused" or not holder.has_runs):
        return _say("It", _of_run(holder, snapshot, now_us))
    if holder and schedule["workflow"] and not begun:
        return _say("It", _of_task(schedule, runs))
    if holder and schedule["repeat"] and not runs:
        return _say("Its next tick", _of_timer(holder, snapshot, now_us))
    if runs:
        run = (begun or runs)[0]
        code, words = _of_run(run, snapshot, now_us)
        if holder and schedule["next_ticks"] and holder.due_us <= now_us and _is_held(schedule):
            fate = "waits for" if schedule["repeat"]["overlap"] == "wait" else "is held up by"
            words = f"{fate} the earlier run {run.run_id}, which {words}"
            return _say(f"Its tick of {_time(holder.due_us)}", ("overlap", words))
        return _say(f"Its run {run.run_id}", (code, words))
    if schedule["workflow"] and schedule["state"] == "failed":
        words = f"failed at the stage `{schedule['stage']}`, and waits for a retry or a cancel"
        return _say("It", ("failed_task", words))
    return None


def _is_held(series: View) -> bool:
    return bool(series["repeat"]["overlap"] != "allow")


def _of_task(task: View, runs: Sequence[WaitFacts]) -> Reason:
    if task["version"] is None:
        return "unregistered_workflow", (
            f"waits for the workflow `{task['workflow']}`, which no runner has registered"
        )
    signals = " or ".join(f"`{edge['signal']}`" for edge in task["edges"] if edge["signal"])
    ends = [f"for the signal {signals}"] if signals else []
    moving = {edge["activity"] for edge in task["edges"] if edge["due_at"]}
    if timed := [run for run in runs if run.activity in moving]:
        first = min(timed, key=lambda run: run.due_us)
        ends.append(f"until `{first.activity}` is due at {_time(first.due_us)}")
    words = f"waits at the stage `{task['stage']}` {', or '.join(ends)}".rstrip()
    return "signal" if signals else "not_due", words


def _of_run(run: WaitFacts, snapshot: Snapshot, now_us: int) -> Reason:
    queue = next((it for it in snapshot.queues if it.name == run.queue), Queue(run.queue or ""))
    if run.state == "paused":
        return "paused", "is paused, and waits to be resumed"
    if run.wake_us is None:
        return _of_sent(queue, snapshot)
    if run.leased and run.wake_us > now_us:
        return "leased", f"is running, under a lease that its runner holds to {_time(run.wake_us)}"
    if run.parked == "key" and run.ahead and run.ahead[1] != run.run_id:
        schedule_id, run_id = run.ahead
        return "key", f"is behind the run {run_id} of `{schedule_id}`, for the key `{run.key}`"
    if run.state == "scheduled" and queue.paused:
        if run.due_us > now_us:
            return "not_due", (
                f"is not due until {_time(run.due_us)}, and its queue `{queue.name}` is paused"
            )
        return "queue_paused", f"waits for its queue `{queue.name}`, which is paused"
    is_tried = run.attempts or run.deferrals
    if run.state == "scheduled" and queue.rate and run.due_us <= now_us:
        if blocked := _blocked(run, snapshot):
            return blocked
        if run.parked == "queue" or not is_tried:
            return "queue_limited", (
                f"waits its turn in the queue `{queue.name}`, which is limited to {queue.rate}"
            )
    return _of_timer(run, snapshot, now_us)


def _of_timer(run: WaitFacts, snapshot: Snapshot, now_us: int) -> Reason:
    wake_us = run.wake_us or now_us
    if wake_us <= now_us and (blocked := _blocked(run, snapshot)):
        return blocked
    at, error = _time(wake_us), _last_line(run.error)
    if wake_us < now_us - SECOND:
        return "overdue", f"has been due since {at}, and no node has sent it yet"
    if run.deferrals:
        if run.activity and run.queue and snapshot.lacks(run.activity, run.queue):
            return "unknown_activity", (
                f"needs the activity `{run.activity}`, which no runner of the queue "
                f"`{run.queue}` has, and is offered again at {at}"
            )
        return "deferred", f"could not be handed over ({error}), and is tried again at {at}"
    if wake_us <= now_us or (run.state == "dispatched" and not run.interruptions):
        return "sending", "is being sent"
    if run.state == "dispatched":
        return "interrupted", f"was interrupted, and is sent again at {at}"
    if run.attempts:
        return "retry", f"failed on attempt {run.attempts} ({error}), and is retried at {at}"
    return "not_due", f"is not due until {at}"


def _blocked(run: WaitFacts, snapshot: Snapshot) -> Reason | None:
    """What keeps a node from sending anything."""
    if "RabbitMQ" in snapshot.down:
        return "broker_down", "is due, but RabbitMQ cannot be reached"
    if snapshot.alarm:
        return "broker_alarm", "is due, but RabbitMQ has an alarm and takes no messages"
    if snapshot.has_no_node:
        return "no_node", "is due, but no node is running"
    if snapshot.layout and snapshot.heard.is_complete:
        for shard in snapshot.unserved:
            if run.slot in snapshot.layout.shards[shard].slots:
                return "no_node", f"is due, but no working node holds its shard, {shard}"
    return None


def _of_sent(queue: Queue, snapshot: Snapshot) -> Reason:
    sent = f"was sent to the queue `{queue.name}`"
    if queue.messages is None:
        return "sent", f"{sent}, and no outcome has been recorded"
    if queue.messages and not queue.runners:
        return "no_runner", f"{sent}, which has no runner"
    if snapshot.recorders == 0:
        return "no_recorder", f"{sent}, and no recorder is running to record its outcome"
    if queue.messages:
        return "queued", f"{sent}, and is running or among the {queue.messages:,} messages there"
    if not queue.runners:
        return "lost", (
            f"{sent}, which is empty and has no runner: if no outcome comes, "
            "`dueline recover` sends it again"
        )
    return "running", f"{sent}, which has no backlog, so a runner should have it now"


def _say(subject: str, reason: Reason) -> View:
    return {"code": reason[0], "message": f"{subject} {reason[1]}."}


def _time(micros: int) -> str:
    return format_time(micros // SECOND * SECOND)


def _last_line(error: str | None) -> str:
    return (error or "").strip().rpartition("\n")[2][:_ERROR_CHARACTERS].rstrip(".")
