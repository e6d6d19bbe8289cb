"""Commands that are applied in sets have the effect that they would have one by one."""

import json
import random

import pytest

from dueline._protocol.messages import Kind, Outcome
from dueline.testing.cluster import MemoryCluster

NOW_US = 2_000_000_000_000_000


def random_command(chance):
    id, tag = chance.choice("abcd"), chance.choice("xy")
    schedule = {"id": id, "activity": "work", "tags": [tag], "queue": tag, "delay": "1h"}
    return chance.choice(
        [
            schedule,
            schedule | {"if_exists": "replace"},
            schedule | {"repeat": {"every": "1h"}},
            {"op": "cancel", "tag": tag},
            {"op": chance.choice(["pause_queue", "resume_queue"]), "queue": tag},
            {"op": chance.choice(["cancel", "pause", "resume", "trigger"]), "id": id},
            {"op": "retry", "id": id},
            {"op": "get", "id": id},
        ]
    )


def with_failures():
    cluster = MemoryCluster(NOW_US, seed=0)
    for id, repeat in (("a", None), ("b", None), ("c", {"every": "1s", "times": 2})):
        cluster.submit(json.dumps({"id": id, "activity": "work", "repeat": repeat}).encode())
    while step := cluster.step(NOW_US + 5_000_000):
        if work := step[1]:
            cluster.settle(Outcome(work.ticket, Kind.GAVE_UP))
    return cluster


def comparable(answer):
    view = answer.get("schedule", {})
    shown = {name: view.get(name) for name in ("state", "due_at", "waits_for", "in_flight")}
    return answer | {"schedule": shown | {"runs": [run["state"] for run in view.get("runs", [])]}}


@pytest.mark.parametrize("seed", range(100))
def test_an_array_is_answered_as_its_commands_are_one_by_one(seed):
    chance = random.Random(seed)
    commands = [random_command(chance) for _ in range(25)]
    commands += [{"op": "get", "id": id} for id in "abcd"]
    together, apart = with_failures(), with_failures()

    at_once = json.loads(together.submit(json.dumps(commands).encode()))
    singly = [json.loads(apart.submit(json.dumps(it).encode())) for it in commands]

    assert list(map(comparable, at_once)) == list(map(comparable, singly))


def test_a_trigger_leaves_an_overdue_run_its_place_and_its_due_time():
    hold = {"op": "pause_queue", "queue": "default"}
    cluster = MemoryCluster(NOW_US, seed=0)
    runs = [{"id": id, "activity": "work", "key": "k", "delay": n} for n, id in enumerate("abc")]
    cluster.submit(json.dumps([hold, *runs]).encode())
    cluster.now_us += 60_000_000
    before = cluster.scheduled()

    assert json.loads(cluster.submit(b'{"op": "trigger", "id": "a"}'))["outcome"] == "triggered"
    assert cluster.scheduled() == before


def test_a_trigger_wakes_a_run_that_was_handed_back():
    cluster = MemoryCluster(NOW_US, seed=0)
    cluster.submit(b'{"id": "a", "activity": "unknown"}')
    cluster.settle(Outcome(cluster.step(NOW_US)[1].ticket, Kind.DEFERRED))
    assert cluster.step(NOW_US) is None

    cluster.submit(b'{"op": "trigger", "id": "a"}')
    assert cluster.step(NOW_US)[0] == "unknown"
