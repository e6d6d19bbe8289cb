"""A few connections to the ledger, made when they are needed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

from dueline._base.settings import Settings
from dueline._ledger import Ledger, schema
from dueline._ledger.read.locks import Locked, naming_locks
from dueline.errors import DuelineError, SetupError, Unavailable, WrongCall

P = ParamSpec("P")
T = TypeVar("T")

_CONNECTIONS = 4
_WHILE_DOWN_S = 0.2
_LOCK_WAIT_S = 1


async def unless_down(answer: Awaitable[T]) -> T | None:
    try:
        return await answer
    except Unavailable:
        return None


class LedgerPool:
    def __init__(self, settings: Settings, application: str, patience_s: float) -> None:
        self.problem: DuelineError | None = None  # why the last question got no answer
        self._settings, self._url = settings, settings.database_url  # a missing URL raises now
        self._application = application
        self._patience_s = patience_s
        self._idle: list[Ledger] = []
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._reconnecting: asyncio.Task[None] | None = None

    async def ask(
        self,
        question: Callable[Concatenate[Ledger, P], Awaitable[T]],
        *args: P.args,
        **options: P.kwargs,
    ) -> T:
        """Raise `Unavailable` if there is no answer. The question may be asked twice."""
        if self.problem:
            await self._await_return()
        async with self._turns:
            if self.problem:
                raise Unavailable(str(self.problem))
            try:
                async with asyncio.timeout(self._patience_s):
                    return await self._ask(lambda ledger: question(ledger, *args, **options))
            except TimeoutError:
                problem: DuelineError = Unavailable(
                    f"PostgreSQL did not answer in {self._patience_s:g} s."
                )
            except WrongCall:
                raise
            except (Unavailable, SetupError) as error:
                problem = error
            self.problem = problem
            await self._close_idle()
            raise Unavailable(str(problem))

    async def close(self) -> None:
        if self._reconnecting:
            self._reconnecting.cancel()
            await asyncio.wait([self._reconnecting])
        await self._close_idle()

    async def _ask(self, question: Callable[[Ledger], Awaitable[T]]) -> T:
        if self._idle:
            try:
                return await self._use(self._idle.pop(), question)
            except Locked:
                raise
            except Unavailable:  # the server may have restarted since the last question
                await self._close_idle()
        return await self._use(await self._open(), question)

    async def _use(self, ledger: Ledger, question: Callable[[Ledger], Awaitable[T]]) -> T:
        try:
            async with naming_locks(ledger, _LOCK_WAIT_S):
                answer = await question(ledger)
        except BaseException:
            await ledger.close()
            raise
        self._idle.append(ledger)
        return answer

    async def _open(self) -> Ledger:
        return await schema.open_checked(self._settings, self._application, self._url)

    async def _await_return(self) -> None:
        """All callers share one attempt to reconnect, which goes on after they stop waiting."""
        if not self._reconnecting or self._reconnecting.done():
            self._reconnecting = asyncio.create_task(self._reconnect())
        await asyncio.wait([self._reconnecting], timeout=_WHILE_DOWN_S)

    async def _reconnect(self) -> None:
        try:
            async with asyncio.timeout(max(self._patience_s, 6)):
                ledger = await self._open()
        except TimeoutError:
            return
        except DuelineError as error:
            self.problem = error
        else:
            self._idle.append(ledger)
            self.problem = None

    async def _close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()
