"""Remembers logouts and used forms: in the ledger for every process, and here for an outage."""

from dueline._base.log import log
from dueline._base.settings import Settings
from dueline._ledger import notes
from dueline.errors import Unavailable
from dueline_services.status.ledger_pool import LedgerPool, unless_down

_MOST_HERE = 10_000
_PATIENCE_S = 2


class Memory:
    def __init__(self, settings: Settings) -> None:
        # Not the reader's pool: a refused write must not make the pages say that a server is down.
        self._ledger = LedgerPool(settings, "dueline console", _PATIENCE_S)
        self._here: dict[str, bytes] = {}

    async def read(self, name: str) -> bytes | None:
        return self._here.get(name) or await unless_down(self._ledger.ask(notes.read, name))

    async def claim(self, name: str, note: bytes) -> bool:
        """Whether the name was free. No other caller may have the same `note`."""
        kept = self._here.get(name) or await unless_down(self._ledger.ask(notes.add, name, note))
        if name in self._here or kept not in (None, note):
            return False
        self._keep(name, note)
        return True

    async def write(self, name: str, note: bytes) -> bool:
        """Whether the ledger took the note too."""
        self._keep(name, note)
        try:
            await self._ledger.ask(notes.write, name, note)
        except Unavailable as error:
            log.warning("console could not save a logout or a report in the ledger: %s", error)
            return False
        return True

    async def aclose(self) -> None:
        await self._ledger.close()

    def _keep(self, name: str, note: bytes) -> None:
        self._here[name] = note
        if len(self._here) > _MOST_HERE:
            del self._here[next(iter(self._here))]
