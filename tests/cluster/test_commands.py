"""What each op does and answers, through a real recorder."""

import time
import uuid
from datetime import datetime

import pytest

from tests.support.waiting import wait_until


@pytest.fixture
def id():
    return uuid.uuid4().hex


def later(id, **fields):
    return {"id": id, "activity": "record", "delay": "1h"} | fields


def outcomes(answers):
    return [answer["outcome"] for answer in answers]


def start_gated(cluster, id, gate, **options):
    payload = {"gate": str(gate), "fail": options.pop("fail", False)}
    cluster.client.schedule("gated", payload, id=id, **options)
    cluster.wait_for_starts(1, id)


def test_an_id_names_one_live_schedule_and_is_free_once_that_ends(running, id):
    assert running.raw.ask(later(id, payload=1))["outcome"] == "scheduled"
    assert running.raw.ask(later(id, payload=2)) == {
        "id": id,
        "outcome": "exists",
        "state": "scheduled",
        "in_flight": False,
    }
    assert running.show(id)["payload"] == 1
    running.client.cancel(id)

    assert running.raw.ask(later(id, payload=3, delay=0))["outcome"] == "scheduled"
    assert running.wait_for_state(id, "succeeded")["payload"] == 3
    assert running.client.cancel(id).outcome == "too_late"


def test_an_id_is_generated_when_absent(running):
    first, second = running.raw.ask([{"activity": "record"}] * 2)
    assert first["id"] != second["id"]
    running.wait_for_state(first["id"], "succeeded")
    running.wait_for_state(second["id"], "succeeded")


def test_an_array_applies_in_order(running, id):
    answers = running.raw.ask(
        [
            {"op": "cancel", "id": id},
            later(id, payload=1),
            {"op": "get", "id": id},
            later(id, payload=2, if_exists="replace"),
            {"op": "cancel", "id": id},
            {"op": "reschedule", "id": id, "delay": 0},
            later(id, payload=3),
            later(id, payload=4, if_exists="replace"),
            later(id, payload=5),
            {"op": "reschedule", "id": id, "delay": 0},
        ]
    )

    assert outcomes(answers) == [
        *("not_found", "scheduled", "found", "replaced", "cancelled", "too_late"),
        *("scheduled", "replaced", "exists", "rescheduled"),
    ]
    assert answers[2]["schedule"]["payload"] == 1
    running.wait_for_state(id, "succeeded")
    assert [start.payload for start in running.journal.entries(id)] == [4]


def test_tags_and_headers_reach_the_activity(running, id):
    running.client.schedule("record", id=id, tags=["a", "ü,{}"], headers={"trace": "00-1"})
    [start] = running.wait_for_starts(1, id)
    assert (start.tags, start.headers) == (["a", "ü,{}"], {"trace": "00-1"})


@pytest.mark.parametrize("odd", ["100%", "%(x)s {ns} {now}", "a'b\"c\\", "NULL", "\n😀"])
def test_text_that_means_something_to_sql_is_only_text(running, odd):
    running.client.schedule("record", odd, id=odd, tags=[odd], delay="1h")
    assert running.client.get(odd).schedule["tags"] == [odd]
    assert running.client.cancel(tag=odd).count == 1
    assert running.client.cancel(odd).state == "cancelled"


def test_cancel_by_tag(running, id, tmp_path):
    running.client.schedule_many(later(f"{id}-{n}", tags=["other", id]) for n in range(6000))
    running.client.schedule_many([later(f"{id}-untagged")])
    start_gated(running, id, tmp_path / "gate", tags=[id])

    receipt = running.client.cancel(tag=id)

    assert (receipt.outcome, receipt.count, receipt.in_flight) == ("cancelled", 6000, True)
    assert running.show(f"{id}-5999")["state"] == "cancelled"
    assert running.show(f"{id}-untagged")["state"] == "scheduled"
    assert running.client.cancel(tag=id).outcome == "too_late"
    (tmp_path / "gate").touch()
    running.wait_for_state(id, "succeeded")
    assert running.client.cancel(tag=id).outcome == "not_found"


def test_reschedule_moves_a_run_either_way(running, id):
    client, began = running.client, time.time()
    client.schedule("record", id=f"{id}-later", at=began + 1)
    client.schedule("record", id=f"{id}-sooner", delay="1h")
    assert client.reschedule(f"{id}-later", delay="1h").outcome == "rescheduled"
    assert client.reschedule(f"{id}-sooner", at=began + 1.5).outcome == "rescheduled"

    [start] = running.wait_for_starts(1, f"{id}-sooner")
    assert start.at >= start.due == pytest.approx(began + 1.5, abs=1e-5)
    assert running.show(f"{id}-later")["state"] == "scheduled"
    assert client.reschedule(f"{id}-sooner", delay=0).outcome == "too_late"
    assert client.reschedule(id, delay=0).outcome == "not_found"


def test_a_cancel_that_is_too_late_still_stops_the_retries(running, id, tmp_path):
    start_gated(running, id, tmp_path / "gate", fail=True, retry={"backoff": 0})

    receipt = running.client.cancel(id)

    assert (receipt.outcome, receipt.state, receipt.in_flight) == ("too_late", "dispatched", True)
    (tmp_path / "gate").touch()
    [run] = running.wait_for_state(id, "cancelled")["runs"]
    assert run["attempts"] == 1
    assert "failed as asked" in run["error"]


def test_a_cancel_between_attempts_ends_the_run(running, id):
    running.client.schedule("flaky", 5, id=id, retry={"backoff": "1h"})
    wait_until(lambda: (running.show(id) or {}).get("attempts"))

    assert running.client.reschedule(id, delay=0).outcome == "too_late"
    receipt = running.client.cancel(id)
    assert (receipt.outcome, receipt.state, receipt.in_flight) == ("too_late", "cancelled", False)


def test_replace_lets_the_run_that_is_out_finish_but_not_retry(running, id, tmp_path):
    start_gated(running, id, tmp_path / "gate", fail=True, retry={"backoff": 0})
    assert running.client.schedule("record", id=id, wait=True).outcome == "exists"

    receipt = running.client.schedule("record", id=id, delay="1h", if_exists="replace", wait=True)

    assert (receipt.outcome, receipt.state, receipt.in_flight) == ("replaced", "scheduled", True)
    (tmp_path / "gate").touch()
    wait_until(lambda: not running.show(id)["in_flight"])
    view = running.show(id)
    [old] = view["earlier_runs"]
    assert (view["state"], old["state"], old["attempts"]) == ("scheduled", "failed", 1)

    assert running.client.retry(id).outcome == "not_found"
    assert running.client.retry(id, run_id=old["id"]).outcome == "retried"
    assert running.wait_for_starts(2, id)[1].run_id == old["id"]
    assert running.client.cancel(id).outcome == "cancelled"
    wait_until(lambda: running.show(id)["earlier_runs"][0]["ended_at"])


def test_retry_runs_a_failed_run_again_under_the_same_run_id(running, id):
    running.client.schedule("flaky", 3, id=id, retry={"attempts": 2, "backoff": "10ms"})
    assert running.wait_for_state(id, "failed")["attempts"] == 2

    assert running.client.retry(id).outcome == "retried"

    [run] = running.wait_for_state(id, "succeeded")["runs"]
    starts = running.journal.entries(id)
    assert [start.attempt for start in starts] == [1, 2, 3, 4]
    assert {(start.run_id, start.due) for start in starts} == {(run["id"], starts[0].due)}
    assert [failure["attempt"] for failure in run["failures"]] == [1, 2, 3]
    assert running.client.retry(id).outcome == "not_found"


def test_a_time_in_the_past_means_now_unless_it_has_expired(running, id):
    past = time.time() - 60
    running.client.schedule("record", id=f"{id}-missed", at=past, expires="30s")
    running.client.schedule("record", id=id, at=past, expires="10m")

    running.wait_for_state(id, "succeeded")
    running.wait_for_state(f"{id}-missed", "missed")
    assert not running.journal.entries(f"{id}-missed")


def test_the_last_instant_of_the_year_9999_is_kept(running, id):
    at = "9999-12-31T23:59:59.999999Z"
    running.raw.ask({"id": id, "activity": "record", "at": at})
    assert running.show(id)["due_at"] == at


def test_a_raw_delay_counts_from_when_it_is_recorded(running, id):
    before = time.time()
    running.raw.ask(later(id))
    due = datetime.fromisoformat(running.show(id)["due_at"]).timestamp()
    assert before <= due - 3600 <= time.time()


def test_a_message_sent_again_gets_its_first_answer_even_after_it_has_fired(running, id):
    command = {"activity": "record", "payload": id}
    first = running.raw.ask(command, message_id=id)
    running.wait_for_state(first["id"], "succeeded")

    assert running.raw.ask(command, message_id=id) == first
    other_body = running.raw.ask(command | {"tags": ["x"]}, message_id=id)
    assert other_body["id"] != first["id"]
    running.wait_for_state(other_body["id"], "succeeded")
    assert sum(getattr(start, "payload", None) == id for start in running.journal.entries()) == 2


def test_copies_in_one_batch_apply_once_but_only_with_a_message_id(cluster):
    for _ in range(3):
        cluster.raw.publish({"activity": "record", "payload": "with"}, message_id="same")
        cluster.raw.publish({"activity": "record", "payload": "without"})

    cluster.up().wait_for_counts(succeeded=4)
    assert sorted(start.payload for start in cluster.journal.entries()) == [
        "with",
        *["without"] * 3,
    ]


def test_a_receipt_lasts_a_day(cluster):
    cluster.up(None, DUELINE_RECONCILE="200ms")
    first = cluster.raw.ask(later(None), message_id="old")
    cluster.raw.ask(later(None), message_id="young")
    cluster.sql(
        "update {ns}.receipts set recorded_us = recorded_us - 86401e6::bigint"
        " where recorded_us = (select min(recorded_us) from {ns}.receipts)"
    )

    wait_until(lambda: cluster.sql("select count(*) from {ns}.receipts") == [(1,)])
    assert cluster.raw.ask(later(None), message_id="old")["id"] != first["id"]


def test_large_payloads_that_fall_due_together_all_run(running, id):
    payload = {"gate": "/", "filler": "x" * 2_000_000}
    at = time.time() + 1
    running.client.schedule_many(
        {"id": f"{id}-{n}", "activity": "gated", "at": at, "payload": payload} for n in range(25)
    )
    for n in range(25):
        running.wait_for_starts(1, f"{id}-{n}")

    answers = running.raw.ask([{"op": "get", "id": f"{id}-{n}"} for n in range(10)])
    assert outcomes(answers) == ["found"] * 5 + ["rejected"] * 5
    assert answers[0]["schedule"]["payload"] == payload


def test_one_array_may_use_an_id_thousands_of_times(running, id):
    answers = running.raw.ask([later(id), {"op": "cancel", "id": id}] * 5000)
    assert outcomes(answers) == ["scheduled", "cancelled"] * 5000


def test_bulk_messages_that_are_parsed_ahead_keep_their_order_and_their_answers(cluster):
    """Each cancels what the one before it scheduled, so any other order leaves rows behind."""

    def message(n):
        cancels = [{"op": "cancel", "id": f"{n - 1}-{each}"} for each in range(400)]
        return [*cancels, {"id": f"bad-{n}"}, *(later(f"{n}-{each}") for each in range(400))]

    for n in range(20):
        cluster.raw.publish(message(n), message_id=f"bulk-{n}")
    cluster.start("recorder")

    answers = cluster.raw.ask(message(12), message_id="bulk-12")

    expected = [*["cancelled"] * 400, "rejected", *["scheduled"] * 400]
    assert [answer["outcome"] for answer in answers] == expected
    assert cluster.counts() == {"scheduled": 400, "cancelled": 19 * 400}
    rejected = cluster.sql("select id, position from {ns}.rejections order by number")
    assert rejected == [(f"bad-{n}", 400) for n in range(20)]
