"""A producer with only pika (1.5 or later): any language's AMQP client can do the same.

It schedules two of quickstart.py's reminders, cancels one, and prints the answers.
Set DUELINE_AMQP_URL to one URL; `dueline dev` keeps its own in .dueline/running.json.
"""

import json
import os
import queue
import sys
import uuid

import pika

COMMANDS = os.environ.get("DUELINE_NAMESPACE", "dueline") + ".commands"


def main(url: str) -> None:
    connection = pika.Connection(pika.URLParameters(url))
    channel = connection.channel()
    answers: queue.Queue[bytes] = queue.Queue()
    reply_to = channel.queue_declare("", exclusive=True).method.queue
    channel.basic_consume(reply_to, lambda _c, _m, _p, body: answers.put(body), auto_ack=True)

    def ask(command: dict[str, object]) -> None:
        # An answer comes after the ledger's commit. If you do not wait for one, use confirms.
        properties = pika.BasicProperties(
            delivery_mode=2,
            message_id=uuid.uuid4().hex,  # makes this message safe to send again
            reply_to=reply_to,
        )
        channel.basic_publish(COMMANDS, "", json.dumps(command).encode(), properties)
        print(answers.get(timeout=30).decode())

    try:
        ask({"id": "soon", "delay": "1s", "activity": "send_reminder", "payload": {"user": 1}})
        ask({"id": "later", "delay": "1h", "activity": "send_reminder", "payload": {"user": 2}})
        ask({"op": "cancel", "id": "later"})
    except queue.Empty:
        sys.exit("No answer came. Has `dueline migrate` run, and is a recorder running?")
    finally:
        connection.close()


if __name__ == "__main__":
    main(os.environ.get("DUELINE_AMQP_URL") or sys.exit("Set DUELINE_AMQP_URL."))
