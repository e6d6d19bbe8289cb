"""A delayed exchange on a broker that loses its data."""

import contextlib

from tests.support.waiting import wait_until


def test_the_exchange_and_its_messages_outlive_the_brokers_data(exposed, own_servers):
    assert exposed.cli("delayed-exchange", "add", "later", "--to", "now").returncode == 0
    exposed.up(app=None)
    with contextlib.closing(exposed.new_raw()) as raw:
        raw.publish(b"old", exchange="later", headers={"x-delay": 10**9, "x-dueline-id": "old"})
    exposed.wait_for_state("old", "scheduled")

    own_servers.rabbitmq.kill()
    own_servers.rabbitmq.erase()
    own_servers.rabbitmq.start()
    wait_until(lambda: exposed.serve.log.count(" ready") >= 4, 60, lambda: exposed.serve.log)
    exposed.client.get("the recorder is at work")

    queue, received = exposed.raw.listen()
    exposed.raw.channel.queue_bind(queue, "now", "#")
    exposed.raw.publish(b"new", exchange="later", headers={"x-delay": 1})
    exposed.client.trigger("old")
    assert {received.get(timeout=30).body for _ in range(2)} == {b"old", b"new"}
