"""Refuses a query that the route would partly ignore."""

from collections.abc import Iterator

from fastapi.dependencies.models import Dependant
from starlette.requests import Request

from dueline._base.text import quoted, suggestion
from dueline.errors import WrongCall

_CACHE_BUSTER = "_"
_KEY = "idempotency-key"


async def check(request: Request) -> None:
    dependant = request.scope["route"].dependant
    known, query = {*_declared(dependant)}, request.query_params
    if any(it.alias == _KEY for it in dependant.header_params):
        _check_key(request)
    for name in query:
        if name not in known and name != _CACHE_BUSTER:
            advice = suggestion(name, known) if known else "This route takes none."
            raise WrongCall(f"There is no parameter {quoted(name)}. {advice}")
        if len(query.getlist(name)) > 1:
            advice = "; join states with commas" if name == "state" else ""
            raise WrongCall(f"`{name}` is given twice. Give it once{advice}.")


def _check_key(request: Request) -> None:
    """A key in the wrong place would protect nothing, and a repeat would run twice."""
    other_headers = () if _KEY in request.headers else request.headers
    for name in (*request.query_params, *other_headers):
        if "idempoten" in name.lower():
            raise WrongCall(
                f"{quoted(name)} is not read, so nothing was sent. "
                "Give the key in the header `Idempotency-Key`."
            )


def _declared(dependant: Dependant) -> Iterator[str]:
    yield from (it.alias for it in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _declared(inner)
