"""The time zone in which a browser's pages show and read times."""

import functools
import zoneinfo

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from dueline._base.times import parse_zone
from dueline.errors import Rejected
from dueline_services.console.forms import Form
from dueline_services.console.rendering import ZONE_COOKIE, Renderer, go_to

_KEPT_S = 365 * 86_400


def routes(renderer: Renderer) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/zone")
    async def ask(request: Request) -> Response:
        return renderer.page(request, "zone", names=_names(), typed="", mistake=None)

    @router.post("/zone")
    async def choose(request: Request, form: Form, back: str = "/") -> Response:
        typed = form.get("zone", "").strip()
        try:
            zone = parse_zone(typed, "zone")
        except Rejected as error:
            return renderer.page(
                request, "zone", 422, names=_names(), typed=typed, mistake=error.message
            )
        response = go_to(back)
        response.set_cookie(ZONE_COOKIE, zone.key, max_age=_KEPT_S, httponly=True)
        return response

    return router


@functools.cache
def _names() -> list[str]:
    return sorted(name for name in zoneinfo.available_timezones() if "/" in name or name == "UTC")
