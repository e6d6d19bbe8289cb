"""A sandbox and a real cluster behind one face, for scenarios that must go alike in both."""

import time

from tests.support.cluster import ENDED
from tests.support.waiting import wait_until


class World:
    def show(self, id):
        return self.client.get(id).schedule

    def finish(self, id):
        self.until(lambda: (view := self.show(id)) and view["state"] in ENDED)
        return self.show(id)

    def attempts(self, id):
        return [entry.attempt for entry in self.journal.entries(id)]


class InMemory(World):
    def __init__(self, sandbox, journal):
        self.sandbox, self.client, self.journal = sandbox, sandbox.client, journal

    def now(self):
        return self.sandbox.now.timestamp()

    def until(self, condition):
        for _ in range(600):
            if condition():
                return
            self.sandbox.advance("50ms", tolerate=Exception)
        raise AssertionError("It did not happen in 30 s.")

    def listen(self):
        def receive():
            self.until(lambda: self.sandbox.messages)
            [message] = self.sandbox.messages
            return message.body, message.headers, message.properties["content_type"]

        return "inbox", receive


class Real(World):
    now = staticmethod(time.time)
    until = staticmethod(wait_until)

    def __init__(self, cluster):
        self.cluster, self.client, self.journal = cluster, cluster.client, cluster.journal

    def listen(self):
        name, received = self.cluster.raw.listen()

        def receive():
            message = received.get(timeout=30)
            return message.body, message.properties.headers, message.properties.content_type

        return name, receive
