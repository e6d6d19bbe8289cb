"""A filter, as it is written in a query string."""

from dataclasses import asdict, dataclass
from datetime import UTC
from typing import Annotated

from fastapi import Depends, Query
from starlette.requests import Request

from dueline._base.text import quoted, suggestion
from dueline._base.times import parse_time
from dueline._views.filters import Filter
from dueline.errors import WrongCall

_TIME = "RFC 3339 (UTC if it has no offset), or Unix seconds."
_BESIDE_A_FILTER = ("after", "limit", "op", "mark", "count")


@dataclass
class Search:
    id: Annotated[str, Query(description="The whole id.")] = ""
    prefix: Annotated[str, Query(description="The start of the id.")] = ""
    tag: Annotated[str, Query(description="One of its tags.")] = ""
    activity: Annotated[str, Query(description="The activity's name.")] = ""
    queue: Annotated[str, Query(description="The work queue.")] = ""
    workflow: Annotated[str, Query(description="Tasks of this workflow.")] = ""
    stage: Annotated[str, Query(description="Tasks at this stage; needs `workflow`.")] = ""
    version: Annotated[str, Query(description="Tasks on this version; needs `workflow`.")] = ""
    state: Annotated[str, Query(description="One state, or several with commas.")] = ""
    due_from: Annotated[str, Query(description=f"Due at or after this: {_TIME}")] = ""
    due_until: Annotated[str, Query(description=f"Due at or before this: {_TIME}")] = ""

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def filter(self) -> Filter:
        given = self.given
        states = given.pop("state").split(",") if self.state else ()
        due_from_us = _time(given.pop("due_from", ""), "due_from")
        due_until_us = _time(given.pop("due_until", ""), "due_until")
        version = _version(given.pop("version")) if self.version else None
        return Filter(
            **given,
            version=version,
            states=states,
            due_from_us=due_from_us,
            due_until_us=due_until_us,
        )


def _version(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise WrongCall(f"`version` is {quoted(text)}. Give a whole number.") from None


def _time(text: str, field: str) -> int | None:
    return parse_time(text.strip(), field, UTC) if text else None


async def _checked(request: Request, search: Annotated[Search, Depends()]) -> Search:
    """A mistyped name must not widen a filter that is about to be acted on."""
    known = [*asdict(search), *_BESIDE_A_FILTER]
    for name in request.query_params:
        if name not in known:
            raise WrongCall(f"There is no parameter {quoted(name)}. {suggestion(name, known)}")
        if len(request.query_params.getlist(name)) > 1:
            raise WrongCall(f"`{name}` is given twice. Give it once; join states with commas.")
    return search


SearchQuery = Annotated[Search, Depends(_checked)]
