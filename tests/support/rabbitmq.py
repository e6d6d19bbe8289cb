"""What an operator, or a fault, does to a private RabbitMQ."""

import contextlib
import json
import subprocess
import sys

from tests.support import docs

SETTINGS = {"max_message_size": str(128 * 2**20)}  # the default of RabbitMQ 3
ADVANCED = {"dead_letter_worker_publisher_confirm_timeout": "1000"}  # 3 minutes by default

_QUEUE_PROCESS = """
    {{ok, Q}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{}">>)),
    sys:{}(amqqueue:get_pid(Q)).
"""


@contextlib.contextmanager
def policy(broker, definition):
    """For every queue of the vhost, as hosted brokers have it."""
    broker.ctl("set_policy", "limits", ".*", json.dumps(definition), "--apply-to", "queues")
    try:
        yield
    finally:
        broker.ctl("clear_policy", "limits")


@contextlib.contextmanager
def suspended(broker, queue):
    """The queue answers nobody, and confirms nothing."""
    broker.ctl("eval", _QUEUE_PROCESS.format(queue, "suspend"))
    try:
        yield
    finally:
        broker.ctl("eval", _QUEUE_PROCESS.format(queue, "resume"))


def erase_and_restore(broker):
    """Erase the broker. It has its exported definitions back before anybody can connect."""
    path, settings = broker.folder / "definitions.json", broker.settings
    broker.ctl("export_definitions", str(path))
    [cleaning] = docs.blocks("docs/operations.md", "python")
    subprocess.run([sys.executable, "-c", cleaning], cwd=broker.folder, check=True)
    broker.kill()
    broker.erase()
    broker.settings = settings | {"load_definitions": str(path)}
    broker.start()
    broker.settings = settings
