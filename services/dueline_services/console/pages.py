"""The pages that change nothing."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.requests import Request
from starlette.responses import Response

from dueline._views.cluster import Count
from dueline._views.filters import STATES
from dueline.errors import Rejected, Unavailable, WrongCall
from dueline_services.console import charts
from dueline_services.console.rendering import Renderer, require
from dueline_services.console.search_query import SearchQuery
from dueline_services.status.ledger_pool import unless_down
from dueline_services.status.reader import StatusReader

Serial = Annotated[int | None, Query(ge=0, le=2**62)]


def routes(reader: StatusReader, renderer: Renderer) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def page(request: Request, name: str, status: int = 200, /, **values: object) -> Response:
        return renderer.page(request, name, status, **{"down": reader.down} | values)

    @router.get("/")
    async def overview(request: Request) -> Response:
        view = await reader.overview()
        return page(request, "overview", charts=charts.of_overview(view), **view)

    @router.get("/schedules")
    async def schedules(
        request: Request, search: SearchQuery, after: str | None = None
    ) -> Response:
        form = {"search": search, "states": STATES, "after": after}
        try:
            wanted = search.filter()
            found = await reader.search(wanted, after)
            on_page = Count(count=len(found["schedules"]), more=False)
            total = await reader.count(wanted) if after or found["next"] else on_page
        except (WrongCall, Rejected) as error:
            return page(request, "schedules", 422, mistake=str(error), **form)
        except Unavailable:
            return page(request, "schedules", **form)
        return page(request, "schedules", total=total, **form, **found)

    @router.get("/schedule")
    async def schedule(request: Request, id: str, run_id: str = "") -> Response:
        found = await unless_down(reader.schedule(id, run_id))
        if not (found and found.schedule):
            return page(request, "unknown", 404 if found else 503, id=id, found=found)
        shown = {"why": found.why, "graph": found.graph, "chosen": found.run}
        return page(request, "schedule", it=found.schedule, **shown)

    @router.get("/workflows")
    async def workflows(request: Request) -> Response:
        catalog = await unless_down(reader.workflows())
        return page(request, "workflows", workflows=catalog and catalog.summaries())

    @router.get("/workflow")
    async def workflow(request: Request, name: str, version: Serial = None) -> Response:
        found = (await reader.workflows()).version(name, version)
        return page(request, "workflow", workflow=require(found, "workflow"))

    @router.get("/cluster")
    async def cluster(request: Request) -> Response:
        return page(request, "cluster", **await reader.cluster())

    @router.get("/rejections")
    async def rejections(request: Request, before: Serial = None) -> Response:
        found = await unless_down(reader.rejected(before))
        return page(request, "rejections", before=before, found=found)

    return router
