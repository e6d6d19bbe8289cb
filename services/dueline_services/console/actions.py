"""The buttons. Each sends ordinary commands, and reports the recorder's answers."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.requests import Request
from starlette.responses import Response

from dueline import AsyncClient, Receipt
from dueline._base.names import Names
from dueline.client.request import encode_checked, random_id
from dueline.errors import DuelineError, NoAnswer, Rejected, SendError
from dueline_services.console import commands
from dueline_services.console.commands import Op, ScheduleOp
from dueline_services.console.forms import Form
from dueline_services.console.rendering import Renderer, go_to
from dueline_services.console.search_query import SearchQuery
from dueline_services.status.bulk import Batches
from dueline_services.status.reader import StatusReader


@dataclass
class Report:
    outcomes: Counter[str] = field(default_factory=Counter)
    first_rejection: str | None = None
    stopped_by: str | None = None

    def add(self, receipts: Sequence[Receipt]) -> None:
        for receipt in receipts:
            self.outcomes[receipt.outcome] += 1
            self.first_rejection = self.first_rejection or receipt.message

    def stop(self, error: DuelineError) -> None:
        self.stopped_by = str(error)
        if isinstance(error, SendError):
            self.add(error.receipts)
            self.outcomes["accepted"] += error.accepted - len(error.receipts)
            self.outcomes["unconfirmed"] += len(error.unconfirmed)


def routes(
    reader: StatusReader,
    client: AsyncClient,
    names: Names,
    renderer: Renderer,
    stopping: asyncio.Event,
) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/cancel")
    async def confirm_cancel(request: Request, id: str) -> Response:
        return renderer.page(request, "cancel", id=id)

    @router.post("/act/{op}")
    async def act(
        op: Op, form: Form, id: str = "", run_id: str = "", queue: str = "", back: str = "/"
    ) -> Response:
        aim = {"queue": queue} if op.endswith("_queue") else {"id": id, "run_id": run_id or None}
        try:
            receipt = await client._send(True, **commands.from_form(op, form), **aim)
        except DuelineError as error:
            tone = "warn" if isinstance(error, NoAnswer) else "bad"
            return go_to(back, str(error), tone)
        tone = "warn" if receipt.outcome in commands.DID_NOTHING else "good"
        return go_to(back, commands.notice(op, receipt, id or queue), tone)

    @router.get("/bulk")
    async def confirm_bulk(request: Request, op: ScheduleOp, search: SearchQuery) -> Response:
        count, mark = await reader.count_targets(search.filter(), op)
        return renderer.page(
            request, "bulk", op=op, search=search, count=count, mark=mark, down=reader.down
        )

    @router.post("/bulk")
    async def act_in_bulk(
        request: Request,
        op: ScheduleOp,
        mark: Annotated[int, Query(ge=0, le=2**62)],
        count: Annotated[int, Query(ge=0)],
        search: SearchQuery,
        form: Form,
    ) -> Response:
        options, batches = commands.from_form(op, form), reader.targets(search.filter(), op, mark)
        report = await _send_all(client, _at_most(count, batches), options, names, stopping)
        return renderer.page(request, "report", op=op, search=search, report=report)

    return router


async def _at_most(count: int, batches: Batches) -> Batches:
    """Older schedules may have come to match since the count was confirmed, say by failing."""
    left = count
    async for batch in batches:
        if left:
            yield batch[:left]
        if len(batch) > left:
            raise DuelineError(
                f"More match now than the {count:,} that you confirmed. The rest were left alone."
            )
        left -= len(batch)


async def _send_all(
    client: AsyncClient,
    batches: Batches,
    options: dict[str, Any],
    names: Names,
    stopping: asyncio.Event,
) -> Report:
    report = Report()
    try:
        # A mistake in the form is the same in every command, so report it once and send nothing.
        encode_checked(options | {"id": "any"}, names, time.time_ns() // 1000, random_id)
        async for batch in batches:
            if stopping.is_set():
                raise DuelineError("The console was told to stop.")
            try:
                report.add(await client.schedule_many([it | options for it in batch], wait=True))
            except Rejected as error:
                if not error.receipts:  # the client refused the batch, and sent none of it
                    raise
                report.add(error.receipts)
    except DuelineError as error:
        report.stop(error)
    return report
