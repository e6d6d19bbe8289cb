"""Refuses a query parameter that would mislead if it were ignored."""

import difflib
from collections.abc import Iterator

from fastapi.dependencies.models import Dependant
from starlette.datastructures import QueryParams
from starlette.requests import Request

from dueline._base.text import quoted, suggestion
from dueline.errors import WrongCall
from dueline_services.console.search_query import Search

_KEY = "idempotency-key"
_BESIDE_A_FILTER = {"after", "limit", "op", "mark", "count"}
_NEAR = 0.75  # two swapped letters in a word of four


async def check(request: Request) -> None:
    parts, query = [*_parts(request.scope["route"].dependant)], request.query_params
    known = {it.alias for part in parts for it in part.query_params}
    if any(it.alias == _KEY for part in parts for it in part.header_params):
        _check_key(query)
    if any(part.call is Search for part in parts):
        _check_filter(query, known)
    else:
        _check_spelling(query, known)


def _check_key(query: QueryParams) -> None:
    """A key in the query would protect nothing, and a repeat would run twice."""
    for name in query:
        if "idempoten" in name.lower():
            raise WrongCall(
                f"{quoted(name)} is not read, so nothing was sent. "
                "Give the key in the header `Idempotency-Key`."
            )


def _check_filter(query: QueryParams, known: set[str]) -> None:
    """Any name that was ignored would widen a filter that may be acted on."""
    for name in query:
        if name not in known | _BESIDE_A_FILTER:
            raise _unknown(name, known)
        if len(query.getlist(name)) > 1:
            advice = "; join states with commas" if name == "state" else ""
            raise WrongCall(f"`{name}` is given twice. Give it once{advice}.")


def _check_spelling(query: QueryParams, known: set[str]) -> None:
    missing = known.difference(query)
    for name in query:
        if name not in known and difflib.get_close_matches(name.lower(), missing, cutoff=_NEAR):
            raise _unknown(name, missing)


def _unknown(name: str, known: set[str]) -> WrongCall:
    return WrongCall(f"There is no parameter {quoted(name)}. {suggestion(name, known)}")


def _parts(dependant: Dependant) -> Iterator[Dependant]:
    yield dependant
    for inner in dependant.dependencies:
        yield from _parts(inner)
