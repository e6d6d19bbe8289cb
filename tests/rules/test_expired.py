"""What is sent again for a message that RabbitMQ took out of the commands queue."""

import pika

from dueline._base.names import Names
from dueline._broker import Delivery
from dueline_services.recorder.expired import _replacements
from dueline_services.recorder.incoming import ORIGIN


def test_a_delayed_message_that_expires_twice_keeps_its_destination():
    names = Names()
    death = {"queue": names.commands, "exchange": names.commands, "routing-keys": [""]}
    given = pika.BasicProperties(headers={"x-death": [death], ORIGIN: b"as first published"})
    delivery = Delivery(1, False, b"body", None, None, None, None, "", names.expired, given)

    [again] = _replacements(delivery, names)

    assert (again.body, again.properties["headers"]) == (b"body", {ORIGIN: b"as first published"})
