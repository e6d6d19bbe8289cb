"""Which schedules someone is looking for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from dueline._base.text import check_name, quoted, suggestion
from dueline._model.schedule import State
from dueline.errors import Rejected, WrongCall

STATES: tuple[State, ...] = get_args(State)


@dataclass(frozen=True)
class Filter:
    """All that is given must hold. A value that makes no sense raises `WrongCall`.

    The runs of a series would crowd out the rest, so they match only if `states` are given.
    Those of a task match only by `activity` or `queue`.
    """

    id: str | None = None
    prefix: str | None = None  # of the id
    tag: str | None = None
    activity: str | None = None
    workflow: str | None = None
    stage: str | None = None
    queue: str | None = None
    states: Sequence[str] = ()
    due_from_us: int | None = None
    due_until_us: int | None = None  # inclusive

    def __post_init__(self) -> None:
        for name in ("id", "prefix", "tag", "activity", "workflow", "stage", "queue"):
            if (value := getattr(self, name)) is not None:
                check_sought(value, name)
        for state in self.states:
            if state not in STATES:
                raise WrongCall(f"The state is {quoted(state)}. {suggestion(state, STATES)}")
        if self.stage and not self.workflow:
            raise WrongCall("A stage belongs to a workflow. Name the workflow too.")

    def among(self, states: Sequence[str]) -> list[str]:
        """Those of the states that it allows."""
        return [state for state in states if state in (self.states or STATES)]


def check_sought(value: str, field: str) -> None:
    try:
        check_name(value, field)
    except Rejected as error:
        raise WrongCall(error.message) from None
