"""What applying a batch asks of its store: the ledger, or the memory of a sandbox."""

from collections.abc import Collection
from typing import Protocol

from dueline._commands import ControlQueue, Declare
from dueline._model.graph import Graph
from dueline._model.schedule import Schedule
from dueline._model.task import Workflows
from dueline._protocol.messages import Outcome
from dueline._rules.changes import Changes
from dueline._rules.commands.declare import Declared
from dueline._rules.outcomes import Failure
from dueline._views.schedules import Detail


class Store(Protocol):
    """One transaction. Rows come as locked copies, and a read sees every earlier write."""

    async def live_by_id(self, ids: Collection[str]) -> list[Schedule]: ...

    async def live_by_serial(self, serials: Collection[int]) -> list[Schedule]: ...

    async def live_with_holders(self, serials: Collection[int]) -> list[Schedule]:
        """These runs, the series and tasks that hold their ids, and all runs of those tasks."""

    async def serials_with_tag(self, tag: str) -> list[int]: ...

    async def latest_ended(self, ids: Collection[str]) -> list[Schedule]:
        """The last use of each id that has ended. A row with a parent is not a use."""

    async def ended_run(self, schedule_id: str, run_id: str) -> Schedule | None: ...

    async def last_failed_run(self, series: Schedule) -> Schedule | None: ...

    async def describe(self, schedule_id: str) -> Detail | None: ...

    async def reserve_serials(self, count: int) -> list[int]: ...

    async def keep_alive(self) -> None:
        """Called now and then during long work."""

    def write(self, changes: Changes) -> None: ...

    def save(self, schedules: Collection[Schedule]) -> None:
        """Write rows back. Those that have ended move to the history."""

    def add_failures(self, failures: list[Failure]) -> None: ...

    def correct_missed(self, successes: list[Outcome]) -> None:
        """Of these runs, those recorded as missed have succeeded after all."""

    async def highest_version(self, app: str | None) -> str | None: ...

    async def declared(self, command: Declare) -> dict[str, Declared]:
        """The app's declarations, and any that another app made for the same ids."""

    def save_declared(self, command: Declare, gone: list[str]) -> None: ...

    async def control_queue(self, command: ControlQueue) -> None: ...

    async def workflows(self, serials: Collection[int], names: Collection[str]) -> Workflows:
        """These tasks with their graphs, and the current graph of each workflow concerned."""

    async def register(self, graph: Graph, *, as_current: bool) -> int:
        """Return its version, which is new only if the graph is."""

    async def awaiting_graph(self, workflow: str, limit: int) -> list[int]:
        """Live tasks that were started before their workflow was registered."""
