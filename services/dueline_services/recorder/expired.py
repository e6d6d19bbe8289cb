"""Puts back the commands whose AMQP `expiration` passed: they were accepted, so they are kept."""

import logging

from dueline.broker import Message, Publisher
from dueline.names import Names
from dueline_services.recorder.inbox import Inbox

log = logging.getLogger("dueline")


async def relay_expired(inbox: Inbox, publisher: Publisher, names: Names) -> None:
    while await inbox.wait():
        deliveries = [inbox.waiting.popleft() for _ in range(len(inbox.waiting))]
        log.warning(
            "%d command(s) passed their AMQP `expiration`, and lose their place in the order",
            len(deliveries),
        )
        await publisher.send(
            *(
                Message(
                    names.commands,
                    "",
                    delivery.body,
                    {
                        "message_id": delivery.message_id,
                        "reply_to": delivery.reply_to,
                        "correlation_id": delivery.correlation_id,
                        "type": delivery.type,
                    },
                )
                for delivery in deliveries
            )
        )
        inbox.channel.ack(deliveries[-1].tag, multiple=True)
