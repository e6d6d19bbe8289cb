"""The recorder's part in users' exchanges: looking them up, and declaring the delayed ones."""

from dueline._base.log import log
from dueline._broker import Connection, topology
from dueline._commands.exchanges import Exchanges
from dueline._ledger import Ledger
from dueline._ledger.record import exchanges
from dueline.errors import SetupError


class ExchangeCache:
    """Reads the exchanges when first asked. Make one for each batch, after the batch arrives."""

    def __init__(self, ledger: Ledger) -> None:
        self.names = ledger.names
        self._ledger = ledger
        self._exchanges: Exchanges | None = None

    async def exchanges(self) -> Exchanges:
        if self._exchanges is None:
            self._exchanges = await exchanges.read(self._ledger)
        return self._exchanges


async def restore_delayed_exchanges(connection: Connection, ledger: Ledger) -> None:
    """Declare them in case RabbitMQ has lost them. A failure must not stop the recording."""
    for each in (await exchanges.read(ledger)).in_use.values():
        try:
            await topology.declare_delayed(connection, ledger.names, each.name)
            if each.destination_type:
                await topology.declare_if_missing(
                    connection, each.destination, each.destination_type
                )
        except SetupError as error:
            log.warning("the delayed exchange %r may not work: %s", each.name, error)
