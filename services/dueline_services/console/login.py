"""Exchanges the token for a cookie."""

import time

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from dueline_services.console.access import SESSION_S, Access
from dueline_services.console.forms import Form
from dueline_services.console.rendering import Renderer, go_to


def routes(access: Access, renderer: Renderer) -> APIRouter:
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
    async def log_out() -> Response:
        response = go_to("/login")
        response.delete_cookie(access.cookie)
        return response

    return router
