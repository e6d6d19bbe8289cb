"""How tasks move. Each scenario runs in a sandbox and on a real cluster."""

import contextlib
from datetime import datetime

import pytest
from msgspec import Raw

from dueline import Rejected
from dueline.testing import Sandbox
from tests.apps.flows import app, order
from tests.support.cluster import Cluster
from tests.support.journal import Journal
from tests.support.worlds import InMemory, Real

APP = "tests.apps.flows:app"


@pytest.fixture(scope="module")
def real(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workflows")
    with contextlib.closing(Cluster(servers.amqp_url, servers.database_url, folder)) as cluster:
        yield Real(cluster.migrate().up(APP))


@pytest.fixture
def memory(tmp_path, monkeypatch):
    journal = Journal(tmp_path / "journal")
    monkeypatch.setenv("TEST_JOURNAL", str(journal.path))
    with Sandbox(app) as sandbox:
        yield InMemory(sandbox, journal)


@pytest.fixture(params=["memory", "real"])
def world(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def id(request):
    return request.node.name


def path(task):
    return [step["to"] for step in task["history"]]


def ran(world, id):
    return [entry.activity for entry in world.journal.entries(id)]


def reach(world, id, stage):
    world.until(lambda: (task := world.show(id)) and task["stage"] == stage)
    return world.show(id)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_reminders_do_not_push_back_the_deadline(world, id):
    world.client.start(order, {"remind": {"fail": 1}}, id=id, tags=["t"], headers={"h": "v"})
    task = world.finish(id)
    assert (task["state"], task["stage"], task["workflow"]) == ("succeeded", "refunded", "order")
    assert path(task) == ["placed", "paid", "refunded"]
    paid = seconds(task["history"][1]["at"])
    dues = [(e.activity, round(e.due - paid, 3)) for e in world.journal.entries(id)[1:]]
    assert ("refund", 1.4) in dues
    # On a busy machine a tick can pass while the one before it is still out.
    assert ("remind", 0.4) in dues
    assert set(dues) <= {("remind", 0.4), ("remind", 0.8), ("remind", 1.2), ("refund", 1.4)}


def test_a_signal_that_comes_early_waits_and_its_copy_is_dropped(world, id):
    client = world.client
    client.start("order", id=id, delay="1h")
    assert client.signal(id, "packed", {"box": 7}).outcome == "signalled"
    assert client.signal(id, "packed", Raw(b'{ "box": 7 }')).outcome == "signalled"
    client.pause(id)
    assert world.show(id)["signals"] == [{"name": "packed", "stage": None, "payload": {"box": 7}}]
    assert client.trigger(id).outcome == "triggered"
    task = world.finish(id)
    assert (path(task), ran(world, id)) == (["placed", "paid", "shipped"], ["charge", "ship"])
    assert world.journal.entries(id)[1].signal == ["packed", {"box": 7}]
    assert task["history"][2]["signal"] == "packed"
    assert client.signal(id, "packed").outcome == "too_late"


def test_a_cycle_and_a_signal_for_one_stage_only(world, id):
    client = world.client
    client.start("review", id=id)
    client.pause(id)
    for name, payload in [("submit", 1), ("reject", None), ("submit", 2), ("submit", 1)]:
        assert client.signal(id, name, payload).outcome == "signalled"
    client.resume(id)
    world.until(lambda: len(world.show(id)["history"]) == 4)
    assert client.signal(id, "withdraw", stage="approved").outcome == "signalled"
    assert client.signal(id, "approve").outcome == "signalled"
    stages = ["draft", "submitted", "draft", "submitted", "approved", "withdrawn"]
    assert path(world.finish(id)) == stages


def test_a_move_replaces_the_payload_and_holds_back_the_untimed_edge(world, id):
    client, until = world.client, round(world.now() + 3600, 3)
    client.start("review", {"step": {"move": {"payload": {"new": 1}}}}, id=id)
    client.signal(id, "submit")
    assert reach(world, id, "submitted")["payload"] == {"new": 1}

    client.start("review", {"step": {"move": {"at": until}}}, id=f"{id}-held")
    client.signal(f"{id}-held", "submit")
    client.signal(f"{id}-held", "approve")
    assert seconds(reach(world, f"{id}-held", "approved")["due_at"]) == until
    assert client.signal(f"{id}-held", "submit").outcome == "too_late"
    assert client.reschedule(f"{id}-held", delay="100ms").outcome == "rescheduled"
    assert world.finish(f"{id}-held")["stage"] == "published"


@pytest.mark.parametrize(("plan", "attempts"), [({"fail": 9}, 2), ({"give_up": True}, 1)])
def test_a_failure_takes_the_edge_for_it(world, id, plan, attempts):
    world.client.start(order, {"charge": plan}, id=id)
    task = world.finish(id)
    assert (task["state"], task["stage"]) == ("succeeded", "declined")
    assert (task["history"][1]["cause"], ran(world, id)) == ("failure", ["charge"] * attempts)
    assert world.client.retry(id, run_id=task["runs"][0]["id"]).outcome == "not_found"


def test_without_one_the_task_stays_as_failed_until_retry(world, id):
    client = world.client
    client.start(order, {"ship": {"fail": 2}}, id=id)
    client.signal(id, "packed", "box")
    task = world.finish(id)
    assert (task["state"], task["stage"]) == ("failed", "paid")
    assert "failed as asked" in task["runs"][-1]["error"]
    assert client.retry(id).outcome == "retried"
    assert path(world.finish(id)) == ["placed", "paid", "shipped"]
    ships = world.journal.entries(id)[1:]
    assert [(it.attempt, it.signal[1]) for it in ships] == [(1, "box"), (2, "box"), (3, "box")]
    assert len({it.run_id for it in ships}) == 1


def test_a_failed_task_keeps_its_id_and_its_signals_until_it_is_cancelled(world, id):
    client = world.client
    client.start("review", {"step": {"give_up": True}}, id=id)
    client.signal(id, "submit")
    assert world.finish(id)["state"] == "failed"
    assert client.signal(id, "approve").outcome == "signalled"
    task = world.show(id)
    assert (task["state"], [it["name"] for it in task["signals"]]) == ("failed", ["approve"])

    assert client.start("review", id=id, wait=True).outcome == "exists"
    assert (client.cancel(id).outcome, world.show(id)["state"]) == ("cancelled", "cancelled")
    assert client.retry(id).outcome == "not_found"
    assert client.start("review", id=id, wait=True).outcome == "scheduled"


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"move": {"stage": "payed"}}, "Did you mean `paid`?"),
        ({"move": {}}, "did not choose a target"),
        ({"return": "paid"}, "Return a `Move`"),
        ({"move": {"stage": "paid", "at": "2040-01-01 09:00"}}, "has no offset"),
    ],
)
def test_a_bad_move_fails_the_task_and_is_neither_retried_nor_declined(world, id, plan, words):
    world.client.start(order, {"charge": plan}, id=id)
    task = world.finish(id)
    assert (task["state"], task["stage"], ran(world, id)) == ("failed", "placed", ["charge"])
    assert words in task["runs"][0]["error"]


def test_the_answers_to_commands(world, id):
    client = world.client
    answers = [
        client.signal(id, "submit"),
        client.start("review", id=id, tags=[id], wait=True),
        client.start("order", id=id, wait=True),
        client.trigger(id),
        client.reschedule(id, delay=1),
        client.pause(id),
        client.signal(id, "submit"),
        client.retry(id),
        client.cancel(tag=id),
        client.signal(id, "submit"),
        client.resume(id),
        client.start("order", id=id, delay="1h", wait=True),
        client.schedule("step", id=id, delay="1h", if_exists="replace", wait=True),
        client.signal(id, "packed"),
    ]
    assert [(each.outcome, each.state or each.count) for each in answers] == [
        ("not_found", None),
        ("scheduled", "scheduled"),
        ("exists", "scheduled"),
        ("not_found", "scheduled"),
        ("too_late", "scheduled"),
        ("paused", "paused"),
        ("signalled", "paused"),
        ("not_found", "paused"),
        ("cancelled", 1),
        ("too_late", "cancelled"),
        ("too_late", "cancelled"),
        ("scheduled", "scheduled"),
        ("replaced", "scheduled"),
        ("not_found", None),
    ]
    assert ran(world, id) == []


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"name": "sumbit"}, "unknown_signal", "Did you mean `submit`?"),
        ({"name": "submit", "stage": "approved"}, "unknown_signal", "at `approved`"),
        ({"name": "submit", "stage": "drfat"}, "unknown_stage", "Did you mean `draft`?"),
    ],
)
def test_a_signal_that_the_graph_lacks_is_rejected(world, id, fields, code, words):
    world.client.start("review", id=id)
    with pytest.raises(Rejected) as caught:
        world.client.signal(id, **fields)
    assert (caught.value.code, words in caught.value.message) == (code, True)


def test_one_message_can_start_signal_pause_and_resume(world, id):
    ops = [{"op": "start", "workflow": "order"}, {"op": "signal", "name": "packed"}]
    ops += [{"op": "pause"}, {"op": "cancel"}, *ops, {"op": "pause"}, {"op": "resume"}]
    world.client.schedule_many([op | {"id": id} for op in ops], wait=True)
    assert (world.finish(id)["stage"], ran(world, id)) == ("shipped", ["charge", "ship"])


@pytest.mark.parametrize("op", ["cancel", "pause"])
def test_a_run_that_is_out_finishes_and_nothing_follows_it(real, id, op, tmp_path):
    client, gate = real.client, tmp_path / "gate"
    client.start(order, {"charge": {"gate": str(gate)}}, id=id)
    client.signal(id, "packed")
    real.until(lambda: ran(real, id))
    assert getattr(client, op)(id).in_flight
    gate.touch()
    real.until(lambda: not real.show(id)["in_flight"])
    task = real.show(id)
    assert (task["state"], task["stage"]) in [("cancelled", "placed"), ("paused", "paid")]
    assert ran(real, id) == ["charge"]
    client.resume(id)
    assert real.finish(id)["stage"] == {"cancel": "placed", "pause": "shipped"}[op]


def test_a_signal_is_too_late_once_the_timeout_is_out(real, id, tmp_path):
    gate = tmp_path / "gate"
    real.client.start(order, {"refund": {"gate": str(gate)}}, id=id)
    real.until(lambda: "refund" in ran(real, id))
    answer = real.client.signal(id, "packed")
    gate.touch()
    assert (answer.outcome, answer.in_flight) == ("too_late", True)
    assert real.finish(id)["stage"] == "refunded"


def test_thousands_of_commands_for_one_task_are_answered_in_time(real, id):
    real.client.start("waiting", id=id)
    answers = real.cluster.raw.ask([{"op": "reschedule", "id": id, "delay": "1h"}] * 10_000)
    assert {answer["outcome"] for answer in answers} == {"rescheduled"}


def test_show_names_the_deadline_and_not_the_next_reminder(real, id):
    real.client.start("reminded", id=id, wait=True)
    assert "until `finish` is due" in real.cluster.cli("show", id).stdout
