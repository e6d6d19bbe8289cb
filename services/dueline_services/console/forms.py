"""What browsers post."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends
from starlette.requests import Request

from dueline_services.console.guards import Refusal

_MOST_FIELDS = 20


async def _read(request: Request) -> dict[str, str]:
    """Fields left empty are left out."""
    try:
        text = (await request.body()).decode()
        return dict(parse_qsl(text, errors="strict", max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise Refusal(400, "bad_request", "That is not one of the console's forms.") from None


Form = Annotated[dict[str, str], Depends(_read)]
