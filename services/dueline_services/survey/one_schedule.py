"""Finds out all about one schedule."""

from dueline.ledger import reading
from dueline.names import Names
from dueline.views import View
from dueline_services.survey.broker_link import BrokerLink
from dueline_services.survey.ledger_link import LedgerLink


async def look_up(ledger: LedgerLink, broker: BrokerLink, names: Names, schedule_id: str) -> View:
    return {"schedule": await ledger.ask(lambda it: reading.describe(it, schedule_id))}
