"""A model of the broker, and stand-ins for the node's `Bus` and `RunPublisher` in front of it."""


class Broker:
    def __init__(self, world):
        self._world = world
        self.buses = []
        self.lossy_until = 0.0
        self.on_run = None

    def gossip(self, message):
        for bus in self.buses:
            if self._world.now >= self.lossy_until or self._world.random.random() < 0.4:
                bus.receiving.to_node(bus.on_gossip, message)

    def announce(self, shard, timers):
        """Several recorders announce, and repeat themselves: timers come in any order, or twice."""
        chance = self._world.random
        self._world.after(self._world.delay(), self._route, shard, timers)
        if chance.random() < 0.2:
            self._world.after(chance.uniform(0, 0.4), self._route, shard, timers)

    def _route(self, shard, timers):
        for bus in self.buses:
            if shard in bus.bound:
                bus.receiving.to_node(bus.on_timers, timers)


class Bus:
    def __init__(self, broker, sending, receiving):
        self.receiving = receiving
        self.bound = set()
        self.on_gossip = self.on_timers = None
        self._broker = broker
        self._sending = sending

    def listen(self, on_gossip, on_timers):
        self.on_gossip, self.on_timers = on_gossip, on_timers
        self._broker.buses = [bus for bus in self._broker.buses if bus.receiving.is_open] + [self]

    def gossip(self, message):
        self._sending.to_server(self._broker.gossip, message)

    async def follow(self, shards):
        wanted = set(shards)

        def bind(answer):
            self.bound = wanted
            answer(None)

        if wanted != self.bound:
            await self.receiving.ask(bind)


class RunPublisher:
    def __init__(self, world, broker, sending, checker):
        self._world = world
        self._broker = broker
        self._sending = sending
        self._checker = checker

    async def send(self, claims, now_us, done):
        for claim in claims:
            self._checker.published(claim)
            self._sending.to_server(self._take, claim, done)

    def _take(self, claim, done):
        # Until it is confirmed, a message may go down with its connection.
        if self._sending.is_open or self._world.random.random() < 0.5:
            self._broker.on_run(claim)
            self._world.after(self._world.delay(), self._sending.to_node, done, [claim])
