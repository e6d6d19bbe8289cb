"""The outbox with RabbitMQ down, strict or full."""

import shlex

import psycopg
import pytest

from dueline import Client, NotSent
from tests.support import docs
from tests.support.outbox import later, recorded, settle, submit, waiting
from tests.support.waiting import wait_until

SET_LIMIT = """
    Before = persistent_term:get(max_message_size),
    persistent_term:put(max_message_size, {}), Before.
"""


def test_a_cancel_committed_while_rabbitmq_is_down_beats_the_overdue_run(exposed, own_servers):
    exposed.up()
    submit(exposed, later("cancelled"), later("kept"))
    settle(exposed)
    own_servers.rabbitmq.stop()
    day_us = 86_400 * 10**6
    exposed.sql(
        f"update {{ns}}.schedules set due_us = due_us - {day_us}, wake_us = due_us - {day_us}"
    )
    ids = [f"row-{n}" for n in range(3000)]
    submit(exposed, *map(later, ids), {"op": "cancel", "id": "cancelled"})
    assert waiting(exposed) == 3001
    # The relay is held up until the node's barrier is in the queue, ahead of the outbox.
    with psycopg.connect(exposed.settings.database_url) as blocker:
        blocker.execute(f"lock table {exposed.namespace}.outbox")
        own_servers.rabbitmq.start()
        exposed.serve.wait_for_log("waiting for the recorder to catch up")
    exposed.wait_for_state("kept", "succeeded")
    assert exposed.show("cancelled")["state"] == "cancelled"
    assert exposed.journal.entries("cancelled") == []
    assert recorded(exposed) == ids


def test_a_row_too_large_for_this_broker_is_rejected_alone(exposed, own_servers):
    ctl = own_servers.rabbitmq.ctl
    before = ctl("eval", SET_LIMIT.format(100_000)).strip()
    try:
        submit(exposed, later("a"), later("large", payload="x" * 200_000), later("b"))
        exposed.start("recorder")
        settle(exposed)
    finally:
        ctl("eval", SET_LIMIT.format(before))
    assert recorded(exposed) == ["a", "b"]
    [(code, message, body)] = exposed.sql("select code, message, body from {ns}.rejections")
    assert (code, b"x" * 200_000 in body) == ("too_large", True)
    assert "max_message_size" in message


def test_a_full_queue_refuses_producers_loses_nothing_and_resumes(exposed, own_servers):
    def run_documented(number):
        line = docs.blocks("docs/cluster.md", "sh")[number]
        line = line.replace("dueline", exposed.namespace).replace("100000", "1000")
        own_servers.rabbitmq.ctl(*shlex.split(line)[1:])

    def depth(queue):
        return exposed.raw.channel.queue_declare(queue, passive=True).method.message_count

    def fill(prefix):
        accepted = []
        client = Client(exposed.amqp_url, namespace=exposed.namespace, deadline="2s")
        with client, pytest.raises(NotSent):
            for n in range(2000):
                accepted.append(client.schedule("quick", id=f"{prefix}-{n}", delay="1d").id)
        return accepted

    expired = [f"expired-{n}" for n in range(100)]
    for id in expired:
        exposed.raw.publish(later(id), expiration="1")
    wait_until(lambda: depth(exposed.settings.names.expired) == 100)
    run_documented(0)
    accepted = fill("direct")
    assert len(accepted) >= 1000
    ids = [f"row-{n}" for n in range(1200)]
    submit(exposed, *map(later, ids))

    exposed.up(app=None)
    assert "no recorder answers" not in exposed.serve.log
    settle(exposed)
    exposed.wait_for_counts(scheduled=100 + len(accepted) + len(ids))
    assert recorded(exposed, "direct-") == accepted
    assert recorded(exposed, "row-") == ids
    assert recorded(exposed, "expired-") == expired
    assert "waiting to try again" not in exposed.serve.log
    assert "the outbox waits for room" in exposed.serve.log
    run_documented(1)
    assert exposed.namespace not in own_servers.rabbitmq.ctl("list_policies")
