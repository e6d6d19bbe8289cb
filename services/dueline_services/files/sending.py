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
    summary: ImportSummary,
    progress: Callable[[int, int], None],
    *,
    wait: bool,
) -> None:
    """Send one message at a time, so that the accepted commands are always the first ones."""
    try:
        for message_id, batch in plan.messages():
            request = Request(
                wait and not summary.unanswered,
                message_id,
                texts=[command.text for command in batch],
                ids=[None] * len(batch),
                changes=True,
            )
            try:
                answer = await sender.send(request)
            except NoAnswer:  # the broker has the message; send the rest without waiting
                answer, summary.unanswered = None, True
            except SendError as error:
                raise _stopped(error, summary.outcomes.total(), batch, plan.count) from None
            for command, receipt in zip(batch, request.receipts(answer), strict=True):
                summary.outcomes[receipt.outcome] += 1
                if receipt.outcome == "rejected":
                    summary.rejected.add(command.line, receipt.message or "")
            progress(summary.outcomes.total(), plan.count)
    finally:
        await sender.close()


def _stopped(
    error: SendError, accepted: int, batch: list[PlannedCommand], total: int
) -> DuelineError:
    doubtful = len(batch) if isinstance(error, Unconfirmed) else 0
    text = f"The import stopped at line {batch[0].line}. {error._cause}\n"
    text += f"Of {total:,} commands, the first {accepted:,} were accepted"
    if doubtful:
        text += f", the next {doubtful:,} (to line {batch[-1].line}) may have been,"
    return DuelineError(
        f"{text} and the last {total - accepted - doubtful:,} were not sent.\n"
        "Run the same import again within a day: no command will be applied twice."
    )
