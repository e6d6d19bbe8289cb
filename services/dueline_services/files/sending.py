"""Send a plan's messages in order, and keep count of what became of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from dueline.client.request import Request
from dueline.client.sender import Sender
from dueline.errors import DuelineError, NoAnswer, SendError, Unconfirmed
from dueline_services.files.plan import Plan, PlannedCommand
from dueline_services.files.reading import Problems


@dataclass
class ImportSummary:
    outcomes: Counter[str] = field(default_factory=Counter)
    rejected: Problems = field(default_factory=Problems)
    unanswered: bool = False


async def send(
    plan: Plan,
    sender: Sender,
    report: ImportSummary,
    progress: Callable[[int, int], None],
    *,
    wait: bool,
) -> None:
    """One message at a time, so that what was accepted is always the start of the file."""
    try:
        for message_id, steps in plan.messages():
            request = Request(
                wait and not report.unanswered,
                message_id,
                texts=[step.text for step in steps],
                ids=[None] * len(steps),
                changes=True,
            )
            try:
                answer = await sender.send(request)
            except NoAnswer:  # accepted is kept, so the rest need not wait for a recorder
                answer, report.unanswered = None, True
            except SendError as error:
                raise _stopped(error, report.outcomes.total(), steps, plan.count) from None
            for step, receipt in zip(steps, request.receipts(answer), strict=True):
                report.outcomes[receipt.outcome] += 1
                if receipt.outcome == "rejected":
                    report.rejected.add(step.line, receipt.message or "")
            progress(report.outcomes.total(), plan.count)
    finally:
        await sender.close()


def _stopped(
    error: SendError, accepted: int, steps: list[PlannedCommand], total: int
) -> DuelineError:
    doubtful = len(steps) if isinstance(error, Unconfirmed) else 0
    text = f"The import stopped at line {steps[0].line}. {error._cause}\n"
    text += f"Of {total:,} commands, the first {accepted:,} were accepted"
    if doubtful:
        text += f", the next {doubtful:,} (to line {steps[-1].line}) may have been,"
    return DuelineError(
        f"{text} and the last {total - accepted - doubtful:,} were not sent.\n"
        "Run the same import again within a day: no command will be applied twice."
    )
