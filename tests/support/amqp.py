"""A client that knows only pika and the documented JSON, as one in another language would."""

import json
import queue
import uuid
from dataclasses import dataclass

import pika


@dataclass
class Received:
    exchange: str
    routing_key: str
    properties: pika.BasicProperties
    body: bytes


class RawClient:
    def __init__(self, url, namespace):
        self.commands = f"{namespace}.commands"
        self.connection = pika.Connection(pika.URLParameters(url))
        self.channel = self.connection.channel()
        self._publishing = self.connection.channel()
        self._confirms = queue.SimpleQueue()
        self._publishing.confirm_delivery(self._confirms.put)
        self.reply_to, self.replies = self.listen()

    def listen(self, name="", **arguments):
        """Declare an exclusive queue. Return its name, and a Python queue of what it receives."""
        received = queue.Queue()

        def on_message(_, method, properties, body):
            received.put(Received(method.exchange, method.routing_key, properties, body))

        name = self.channel.queue_declare(name, exclusive=True, arguments=arguments).method.queue
        self.channel.basic_consume(name, on_message, auto_ack=True)
        return name, received

    def publish(self, body, *, exchange=None, routing_key="", **properties):
        """Send bytes, or a value as JSON, and wait for the broker's confirm."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._publishing.basic_publish(
            self.commands if exchange is None else exchange,
            routing_key,
            body,
            pika.BasicProperties(delivery_mode=2, **properties),
        )
        assert isinstance(self._confirms.get(timeout=30).method, pika.spec.Basic.Ack)

    def ask(self, body, **properties):
        """Send a command, and return its decoded answer."""
        correlation_id = uuid.uuid4().hex
        self.publish(body, reply_to=self.reply_to, correlation_id=correlation_id, **properties)
        while True:
            reply = self.replies.get(timeout=30)
            if reply.properties.correlation_id == correlation_id:
                return json.loads(reply.body)

    def close(self):
        self.connection.abort()
