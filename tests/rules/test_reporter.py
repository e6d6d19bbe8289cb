"""How outcomes are cut into messages."""

import asyncio

from dueline._base import limits
from dueline._base.names import Names
from dueline._protocol.messages import REPORT, Kind, Moved, Outcome, Ticket
from dueline_services.lifecycle import race
from dueline_services.reporter import Reporter


def test_a_pack_of_large_moves_is_sent_in_messages_that_the_broker_takes():
    moved, bodies, acked_after = Moved("next", bytes(limits.PAYLOAD_BYTES)), [], []

    class Publisher:
        async def send(self, message):
            bodies.append(message.body)

    async def report():
        reporter = Reporter(Names(), min_batch=1)
        outcomes = [Outcome(Ticket(n, "run", 1), Kind.SUCCEEDED, moved=moved) for n in range(12)]
        reporter.report(outcomes, then=lambda: acked_after.append(len(bodies)))
        await race(reporter.run(Publisher()), reporter.idle.wait())

    asyncio.run(report())
    sent = [each.ticket.serial for body in bodies for each in REPORT.decode(body).outcomes]
    assert (sent, acked_after) == (list(range(12)), [len(bodies)])
    assert max(map(len, bodies)) < limits.MESSAGE_BYTES
