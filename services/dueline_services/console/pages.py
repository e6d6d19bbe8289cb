"""The pages that only look."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.requests import Request
from starlette.responses import Response

from dueline._views.filters import STATES
from dueline._views.schedules import View
from dueline.errors import Rejected, WrongCall
from dueline_services.console import charts
from dueline_services.console.rendering import Renderer, require
from dueline_services.console.searching import Sought
from dueline_services.status.reader import StatusReader

Serial = Annotated[int | None, Query(ge=0, le=2**62)]

_HELD_BY_ITS_QUEUE = ("queue_paused", "queue_limited")


def routes(reader: StatusReader, renderer: Renderer) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    async def overview(request: Request) -> Response:
        view = await reader.overview()
        return renderer.page(request, "overview", charts=charts.of_overview(view), **view)

    @router.get("/schedules")
    async def schedules(request: Request, search: Sought, after: str | None = None) -> Response:
        form = {"search": search, "states": STATES, "after": after}
        try:
            wanted = search.filter()
            view = await reader.search(wanted, after)
        except (WrongCall, Rejected) as error:
            return renderer.page(request, "schedules", 422, mistake=str(error), **form)
        is_all = not after and not view["next"]
        total = {"count": len(view["schedules"]), "more": False}
        total = total if is_all else await reader.count(wanted)
        return renderer.page(request, "schedules", total=total, **form, **view)

    @router.get("/schedule")
    async def schedule(request: Request, id: str) -> Response:
        view = await reader.schedule(id)
        if not view["schedule"]:
            status = 503 if "PostgreSQL" in view["down"] else 404
            return renderer.page(request, "unknown", status, id=id, **view)
        return renderer.page(request, "schedule", queue=await holding_queue(view), **view)

    async def holding_queue(view: View) -> View | None:
        """So that it can be released from the page that says it is the cause."""
        if not view["why"] or view["why"]["code"] not in _HELD_BY_ITS_QUEUE:
            return None
        schedule = view["schedule"]
        names = [schedule["queue"]] if schedule["queue"] else _next_queues(view)
        queues = (await reader.cluster())["queues"]
        held = (it for it in queues if it["name"] in names and (it["paused"] or it["rate"]))
        return next(held, None)

    @router.get("/workflows")
    async def workflows(request: Request) -> Response:
        return renderer.page(request, "workflows", **await reader.workflows())

    @router.get("/workflow")
    async def workflow(request: Request, name: str, version: Serial = None) -> Response:
        view = require(await reader.workflow(name, version), "workflow")
        return renderer.page(request, "workflow", **view)

    @router.get("/cluster")
    async def cluster(request: Request) -> Response:
        return renderer.page(request, "cluster", **await reader.cluster())

    @router.get("/rejections")
    async def rejections(request: Request, before: Serial = None) -> Response:
        return renderer.page(request, "rejections", before=before, **await reader.rejected(before))

    return router


def _next_queues(view: View) -> list[str]:
    edges = view["graph"]["edges"] if view["graph"] else []
    return [edge["queue"] for edge in edges if edge["source"] == view["schedule"]["stage"]]
