"""Exchanges the token for a cookie."""

import time

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from dueline_services.console.access import SESSION_S, Access
from dueline_services.console.forms import Form
from dueline_services.console.memory import Memory
from dueline_services.console.notices import Notice
from dueline_services.console.rendering import Renderer, go_to

_ONLY_HERE = (
    "You are logged out, but PostgreSQL did not record it. A copy of your cookie would still work "
    "on another console process, or after a restart. To end every session, change the token."
)


def routes(access: Access, memory: Memory, renderer: Renderer) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/login")
    async def ask(request: Request) -> Response:
        return renderer.page(request, "login", was_wrong=False)

    @router.post("/login")
    async def log_in(request: Request, form: Form, back: str = "/") -> Response:
        if not access.is_token(form.get("token", "")):
            return renderer.page(request, "login", 401, was_wrong=True)
        response = go_to(back)
        response.set_cookie(
            access.cookie,
            access.new_session(time.time()),
            max_age=SESSION_S,
            httponly=True,
            samesite="lax",  # so that a link in an alert opens its page
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response

    @router.post("/logout")
    async def log_out(request: Request) -> Response:
        session, notice = request.cookies.get(access.cookie, ""), None
        if access.is_session(session, time.time()) and not await memory.write(
            f"out {session}", b"1"
        ):
            notice = Notice(_ONLY_HERE, "warn")
        response = go_to("/login", notice)
        response.delete_cookie(access.cookie)
        return response

    return router
