"""Which nodes are alive, judged from heartbeats.

Silence is measured against this node's own heartbeats coming back. So a node that is frozen, or cut
off from the broker, suspects nobody.
"""

from collections.abc import Collection

from dueline._protocol.messages import Heartbeat


class Peers:
    def __init__(self, me: str, takeover_s: float) -> None:
        self._me = me
        self._takeover_s = takeover_s
        self._heard_at: dict[str, float] = {}
        self._beats: dict[str, Heartbeat] = {}
        self._patience_s: dict[str, float] = {}  # settings may differ during a deploy
        self._owners: Collection[str] | None = None
        self._echo: float | None = None  # when the last of our heartbeats to come back was sent
        self._listening_since = 0.0

    def hear(self, beat: Heartbeat, now: float) -> None:
        if beat.node == self._me and beat.state != "stuck":
            # Whatever held up our heartbeats may still be holding up theirs.
            if self._echo is None or now - self._echo > self._takeover_s / 2:
                self._listening_since = now
            self._echo = beat.sent
        if beat.state in ("serving", "leaving"):
            self._heard_at[beat.node], self._beats[beat.node] = now, beat
            self._patience_s[beat.node] = max(beat.takeover_s, self._takeover_s)

    def expect(self, owners: Collection[str], now: float) -> None:
        """Note the ledger's shard owners. A new owner is given time for its first heartbeat."""
        since = self._listening_since if self._owners is None else now
        self._owners = owners
        for owner in owners:
            self._heard_at.setdefault(owner, since)

    def is_silent(self, node: str) -> bool:
        since = max(self._heard_at[node], self._listening_since)
        patience_s = self._patience_s.get(node, self._takeover_s)
        return self._echo is not None and self._echo - since > patience_s

    def others_serve(self) -> bool:
        return bool(self._serving() - {self._me})

    def members(self, now: float) -> frozenset[str]:
        """The nodes that should share the shards. Empty if this node cannot hear itself serve."""
        if self._me not in self._beats or now - self._heard_at[self._me] > self._takeover_s / 2:
            return frozenset()
        return self._serving()

    def _serving(self) -> frozenset[str]:
        return frozenset(
            node
            for node, beat in self._beats.items()
            if beat.state == "serving" and not self.is_silent(node)
        )

    def newly_lost(self) -> list[Heartbeat]:
        """The last heartbeat of each node that has fallen silent without a clean stop."""
        lost = []
        for node in [node for node in self._heard_at if self.is_silent(node)]:
            beat = self._beats.pop(node, None)
            if beat and node != self._me and (beat.state == "serving" or beat.shards):
                lost.append(beat)
            if node not in (self._owners or ()):
                del self._heard_at[node]
                self._patience_s.pop(node, None)
        return lost
