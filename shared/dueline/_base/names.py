"""The names of a namespace's exchanges and queues."""

import re
from dataclasses import dataclass

from dueline._base.text import quoted
from dueline.errors import WrongCall

DEFAULT_NAMESPACE = "dueline"
DEFAULT_QUEUE = "default"
DIRECT_REPLY = "amq.rabbitmq.reply-to"

# With 40 characters, the longest work queue's name still fits AMQP's 255 bytes.
_NAMESPACE = re.compile(r"[a-z0-9_]{1,40}")
_RESERVED = re.compile(r"amq|public|information_schema|pg_.*")
_OWN = re.compile(
    r"(commands|expired|outcomes|changes|heartbeats|runners|(work|listener|generation)\..*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Names:
    namespace: str = DEFAULT_NAMESPACE

    def __post_init__(self) -> None:
        if not _NAMESPACE.fullmatch(self.namespace):
            raise WrongCall(
                f"The namespace {quoted(self.namespace)} is not allowed. "
                "Use up to 40 lower-case letters, digits and `_`."
            )
        if _RESERVED.fullmatch(self.namespace):
            raise WrongCall(
                f"The namespace {quoted(self.namespace)} belongs to RabbitMQ or PostgreSQL. "
                "Choose another."
            )

    @property
    def commands(self) -> str:
        """An exchange, and the queue behind it."""
        return f"{self.namespace}.commands"

    @property
    def expired(self) -> str:
        """The dead-letter queue of the commands, outcomes and work queues."""
        return f"{self.namespace}.expired"

    @property
    def expired_again(self) -> str:
        """The dead-letter queue of `expired`. It lasts as long as one recorder's connection."""
        return self.listener("expired")

    @property
    def outcomes(self) -> str:
        """An exchange, and the queue behind it."""
        return f"{self.namespace}.outcomes"

    @property
    def changes(self) -> str:
        return f"{self.namespace}.changes"

    @property
    def heartbeats(self) -> str:
        return f"{self.namespace}.heartbeats"

    @property
    def runners(self) -> str:
        return f"{self.namespace}.runners"

    def work(self, queue: str) -> str:
        return f"{self.namespace}.work.{queue}"

    def listener(self, token: str) -> str:
        """A queue that lasts as long as one connection."""
        return f"{self.namespace}.listener.{token}"

    def marker(self, generation: int) -> str:
        """The exchange whose absence shows that the broker has lost its data."""
        return f"{self.namespace}.generation.{generation}"

    @property
    def marker_queue(self) -> str:
        """The queue whose emptiness shows the same, even after the definitions were restored."""
        return f"{self.namespace}.generation.message"

    def is_own(self, name: str) -> bool:
        """Whether `name` is one of Dueline's, as opposed to merely sharing the prefix."""
        prefix, _, rest = name.partition(".")
        return prefix == self.namespace and bool(_OWN.fullmatch(rest))
