"""A sender that falls back to a spool file. No request overtakes one that waits in the spool."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from dueline.client.request import Request
from dueline.client.sender import Sender, send_error
from dueline.client.spool_file import SpoolFile
from dueline.errors import NotSent, SendError, SetupError, Unconfirmed

log = logging.getLogger("dueline.client")

A = TypeVar("A")
T = TypeVar("T")

_RETRY_PAUSE_S = 0.5
# In an outage, a call that wants an answer waits for about one more try at connecting.
_SECOND_CHANCE_S = 1.0


class Spooler:
    """Belongs to one event loop, on which it empties the spool as soon as a broker answers."""

    def __init__(self, sender: Sender, file: SpoolFile, deadline_s: float) -> None:
        self._sender, self._file, self._deadline_s = sender, file, deadline_s
        self._draining: asyncio.Task[bool] | None = None
        self._last_error: SendError | None = None  # why the last try failed

    async def send(self, request: Request) -> bytes | None:
        may_spool = request.changes and request.may_spool
        try:
            await self._wait_for_turn(request, may_spool=may_spool)
            try:
                return await self._sender.send(request)
            except (NotSent, Unconfirmed) as error:
                self._last_error = error
                raise
        except (NotSent, Unconfirmed) as error:
            # Never spool a refusal: that would hide a wrong password, or defeat a queue's limit.
            if error._refused or not may_spool:
                raise
            await self._spool(request, error._cause)
            return None

    async def close(self) -> None:
        if self._draining:
            self._draining.cancel()
            await asyncio.wait([self._draining])
        await self._sender.close()

    async def _wait_for_turn(self, request: Request, *, may_spool: bool) -> None:
        if self._file.is_empty():
            self._last_error = None
            return
        patience_s = self._deadline_s
        if may_spool and self._last_error and not self._last_error._refused:
            patience_s = min(patience_s, _SECOND_CHANCE_S) if request.wait else 0
        draining = self._drain_soon()
        await asyncio.wait([draining], timeout=patience_s)
        if draining.done() and not draining.cancelled() and draining.result():
            return
        if not self._file.is_empty():  # else another process has sent it all
            if self._sender.refusal:
                raise send_error(request, self._sender.refusal, refused=True)
            last_error = self._last_error
            cause = last_error._cause if last_error else "Earlier commands still wait in the spool."
            raise send_error(request, cause, refused=bool(last_error and last_error._refused))

    async def _spool(self, request: Request, cause: str) -> None:
        is_first = self._file.is_empty()
        try:
            await _in_thread(self._file.append, request)
        except (OSError, SetupError) as error:
            cause = f"{cause} The spool failed too: {error}"
            raise send_error(request, cause, refused=False) from None
        request.spooled = True
        if is_first:
            log.warning("Commands now wait in the spool %s. %s", self._file.path, cause)
        self._drain_soon()

    def _drain_soon(self) -> "asyncio.Task[bool]":
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return self._draining

    async def _drain(self) -> bool:
        """True once the spool has been seen empty."""
        while not self._file.is_empty():
            try:
                entry = None
                while entry := await _in_thread(self._file.advance, entry):
                    await self._sender.send(entry.request)
                    self._last_error = None
            except SendError as error:
                self._last_error = error
                await asyncio.sleep(_RETRY_PAUSE_S if error._refused else 0)
            except (OSError, SetupError) as error:
                cause = f"The spool cannot be read: {error}"
                self._last_error = send_error(Request(wait=False), cause, refused=True)
                return False
        return True


async def _in_thread(function: Callable[[A], T], argument: A) -> T:
    try:
        result = asyncio.get_running_loop().run_in_executor(None, function, argument)
    except RuntimeError:  # the interpreter is exiting, and starts no more threads
        return function(argument)
    return await result
