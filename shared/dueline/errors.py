"""The errors that Dueline raises. `Fail` and `RetryAfter`, which you raise, are in `run`."""

from collections.abc import Sequence
from typing import Any

from dueline.receipt import Receipt


class DuelineError(Exception):
    """The base of every error that Dueline raises."""


class SetupError(DuelineError):
    """Something is set up wrongly, and waiting will not mend it. The message says what to do."""


class WrongCall(SetupError):
    """A setting or an argument is missing or makes no sense."""


class Unavailable(DuelineError):
    """A server cannot be reached, or dropped the connection. Trying again may work."""


class Rejected(DuelineError):
    """The command breaks a rule and changed nothing. `code` is stable; `message` is for people.

    From `schedule_many`, `position` is that command's, and `receipts` holds those that were sent.
    """

    position: int | None = None
    receipts: Sequence[Receipt] = ()

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class SendError(DuelineError):
    """A call ran out of time. `Client.resend(error)` takes it up again without repeating any of it.

    `receipts` holds the commands of the call that went through before this one stopped it.
    By position: the first `accepted` commands were accepted, those in `unconfirmed` may have been,
    and the rest were not.
    """

    receipts: Sequence[Receipt] = ()
    accepted: int = 0
    unconfirmed: range = range(0)
    # The client's own records, from which `resend` goes on.
    unfinished: Sequence[Any] = ()
    _call: object = None
    _cause: str = ""
    _refused: bool = False  # the broker answered, and said no

    @property
    def ids(self) -> list[str | None]:
        """The schedule ids of the commands that were read and are not in `receipts`."""
        return [schedule_id for request in self.unfinished for schedule_id in request.ids]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self.args, vars(self) | {"_call": None}  # it may hold a generator


class NotSent(SendError):
    """The command was surely not accepted."""


class Unconfirmed(SendError):
    """The command may have been accepted: the broker did not say."""


class NoAnswer(SendError):
    """The command was accepted and will be applied, but no recorder answered in time."""
