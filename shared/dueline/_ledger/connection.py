"""One connection to the ledger. It never reconnects: its owner starts afresh.

Behind a pooler it leaves no setting in the session, and prepares no statement. So
everything except `listen` works through a pooler in transaction mode.
"""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import AsyncIterator
from typing import Any, Self

import psycopg
import psycopg.conninfo
import psycopg.errors

from dueline._base.names import Names
from dueline._base.sockets import plain_cause
from dueline._ledger import inherited
from dueline._ledger.prepared import Prepared, PreparedStatements
from dueline._ledger.statements import Statement, with_values
from dueline.errors import DuelineError, SetupError, Unavailable, WrongCall

Row = tuple[Any, ...]

_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
    "target_session_attrs": "read-write",
}
# The timeout frees the locks of a frozen process. The planner is steered because these tables
# swing from empty to millions of rows faster than their statistics can follow.
_SETTINGS = (
    "set local idle_in_transaction_session_timeout = '5s';"
    "set local enable_seqscan = off; set local enable_nestloop = off; set local jit = off;"
    "set local plan_cache_mode = force_generic_plan;"
)
_NOW = "(extract(epoch from clock_timestamp()) * 1000000)::bigint"
_REFUSALS = (
    "authentication failed",
    "does not exist",
    "no pg_hba.conf entry",
    "no password",
    "certificate verify failed",
    "does not match host name",
    "valid client certificate",
    "root certificate file",
)


class Conflict(Unavailable):
    """The transaction lost a race and was rolled back. Run it again."""


class Refused(DuelineError):
    """The ledger will not take this data, however often it is tried."""


class _Connection(psycopg.AsyncConnection[Row]):
    async def cancel_safe(self, *, timeout: float = 30.0) -> None:
        """Hang up on an interrupted statement. Asking a silent server to cancel takes seconds."""
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)


class Ledger:
    """In a statement, `{ns}` is the namespace's schema and `{now}` the ledger's clock."""

    def __init__(self, connection: _Connection, names: Names, timeout_s: float | None) -> None:
        self.names = names
        self._connection = connection
        self._cursor = psycopg.AsyncClientCursor(connection)
        self._timeout_s = timeout_s
        self._settings = _SETTINGS
        self.is_pooled = False
        self._unsent: list[str] = []
        self._prepared: PreparedStatements | None = None
        self._turn = asyncio.Lock()
        self._in_transaction = False
        self._busy_since: float | None = None

    @classmethod
    async def connect(
        cls, url: str, names: Names, application: str, *, timeout_s: float | None = 60
    ) -> Self:
        """`timeout_s` bounds each statement; one that outlasts it ends the connection."""
        try:
            connection = await _Connection.connect(
                conninfo(url, application), autocommit=True, prepare_threshold=None
            )
        except psycopg.Error as error:
            raise connection_error(error) from None
        ledger = cls(connection, names, timeout_s)
        try:
            await ledger._override_defaults()
        except BaseException:
            await ledger.close()
            raise
        return ledger

    async def _override_defaults(self) -> None:
        """Once for the session, or in each transaction if a pooler shares the session out."""
        [(pid, *facts)] = await self.fetch(f"select pg_backend_pid(), * from ({inherited.READ}) it")
        # A pooler makes up the process id with which it greets a client.
        self.is_pooled = pid != self._connection.info.backend_pid
        if self.is_pooled:
            self._settings += inherited.for_transaction(inherited.overrides(*facts))
        else:
            await self.fetch(inherited.for_session(inherited.overrides(*facts)))

    async def allow_preparing(self) -> None:
        """Prepare the frequent statements, which pays on a connection that will last."""
        if not self.is_pooled:
            self._prepared = PreparedStatements()

    def limit_lock_waits(self, seconds: float) -> None:
        """A longer wait raises `Conflict`. Preparing stops, because it would wait with no limit."""
        setting = f"set local lock_timeout = '{seconds:g}s';"
        self._settings, self._prepared = self._settings.removesuffix(setting) + setting, None

    @property
    def busy_s(self) -> float:
        """How long the statement in progress has been waiting, if there is one."""
        return 0 if self._busy_since is None else time.monotonic() - self._busy_since

    async def fetch(self, statement: Statement, **parameters: Any) -> list[Row]:
        """Outside a transaction, it commits in the same round trip, and so cannot be left open.

        Tasks may share a ledger on which nobody begins a transaction. They take turns.
        """
        async with self._turn:
            prefix = "" if self._in_transaction else self._settings
            return await self._run(statement, parameters, prefix)

    async def fetch_value(self, statement: Statement, **parameters: Any) -> Any:
        """For a statement that gives one row, of one column."""
        [(value,)] = await self.fetch(statement, **parameters)
        return value

    def write(self, statement: Statement, **parameters: Any) -> None:
        """Only in a transaction. The statement is sent with the next one, or with the commit."""
        assert self._in_transaction
        self._unsent.append(self._render(statement, parameters))

    @contextlib.asynccontextmanager
    async def transaction(self, first: str = "", **parameters: Any) -> AsyncIterator[list[Row]]:
        """Yield the rows of `first`, which shares the round trip that begins the transaction."""
        self._in_transaction = True
        try:
            yield await self._run(first, parameters, f"begin; {self._settings}")
            await self._run("commit", {})
        except Exception:
            self._unsent.clear()
            with contextlib.suppress(Unavailable):
                await self._run("rollback", {})
            raise
        finally:
            self._in_transaction = False

    async def keep_alive(self) -> None:
        """The server ends a transaction that is silent for long, taking its client for frozen."""
        await self.fetch("select")

    async def watch(self) -> None:
        """Raise once the server hangs up. This sends nothing, so it suits an idle process."""
        while True:
            await asyncio.sleep(0.5)
            if self._busy_since is not None or self._in_transaction:
                continue
            try:
                # This reads whatever the server said unasked, and fails at the end of it.
                self._connection.pgconn.consume_input()
            except psycopg.Error as error:
                raise self._translate(error) from None

    async def listen(self, channel: str) -> None:
        await self.fetch(f'{inherited.NEVER_IDLE} listen "{channel}"')

    async def notified(self, timeout_s: float | None) -> bool:
        """Whether a notification has come since the last call, or comes in time. Sends nothing."""
        try:
            return bool(
                [_ async for _ in self._connection.notifies(timeout=timeout_s, stop_after=1)]
            )
        except psycopg.Error as error:
            raise self._translate(error) from None

    async def close(self) -> None:
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _render(self, statement: Statement, parameters: dict[str, Any]) -> str:
        if not isinstance(statement, str):
            statement, parameters = with_values(statement)
        elif self._prepared and isinstance(statement, Prepared):
            statement = self._prepared.call_for(statement, parameters)
        text = self._fill_in(statement)
        try:
            return self._cursor.mogrify(text.encode(), parameters) if parameters else text
        except psycopg.Error as error:
            raise self._translate(error) from error

    def _fill_in(self, statement: str) -> str:
        return statement.replace("{ns}", f'"{self.names.namespace}"').replace("{now}", _NOW)

    async def _send(self, work: list[str]) -> None:
        # One at a time, so that we know which were prepared. A rollback does not unprepare them.
        while self._prepared and self._prepared.to_send and work != ["rollback"]:
            await self._cursor.execute(self._fill_in(self._prepared.to_send[0]).encode())
            del self._prepared.to_send[0]
        await self._cursor.execute(";".join(work).encode())

    async def _run(
        self, statement: Statement, parameters: dict[str, Any], prefix: str = ""
    ) -> list[Row]:
        work, self._unsent = [*self._unsent, prefix + self._render(statement, parameters)], []
        self._busy_since = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout_s):
                await self._send(work)
            await self._cursor.set_result(-1)
            return await self._cursor.fetchall() if self._cursor.rownumber is not None else []
        except TimeoutError:
            raise Unavailable(f"PostgreSQL did not answer in {self._timeout_s} s.") from None
        except psycopg.Error as error:
            raise self._translate(error) from error
        finally:
            self._busy_since = None

    def _translate(self, error: psycopg.Error) -> DuelineError:
        cause, code = _first_line(error), error.sqlstate or ""
        if code.startswith("40") or isinstance(error, psycopg.errors.LockNotAvailable):
            return Conflict(cause)
        if code.startswith(("22", "23", "54")) or isinstance(error, psycopg.DataError):
            return Refused(cause)
        if isinstance(error, psycopg.errors.UndefinedTable):
            return no_schema(self.names)
        if isinstance(error, psycopg.ProgrammingError):
            return SetupError(f"PostgreSQL refused a statement: {cause}.")
        return Unavailable(f"Lost PostgreSQL: {plain_cause(cause)}.")


def no_schema(names: Names) -> SetupError:
    return SetupError(
        f"The ledger has no schema for the namespace `{names.namespace}`. Run `dueline migrate`."
    )


def conninfo(url: str, application: str) -> str:
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        given = None
    # An unescaped `@` or `/` turns part of a password into a host or a port, which errors quote.
    if given is None or "@" in f"{given.get('host')}{given.get('dbname')}{given.get('port')}":
        raise WrongCall(
            "DUELINE_DATABASE_URL is not a valid URL. Write postgresql://user:password@host:port/db,"
            " with special characters percent-encoded."
        )
    options: dict[str, Any] = _DEFAULTS | {"application_name": application} | given
    return psycopg.conninfo.make_conninfo(**options | {"client_encoding": "utf8"})


def connection_error(error: BaseException) -> DuelineError:
    cause = _first_line(error).removeprefix("connection failed: ")
    if any(refusal in cause for refusal in _REFUSALS):
        return SetupError(f"PostgreSQL refused the login: {cause}. Check DUELINE_DATABASE_URL.")
    return Unavailable(f"Cannot reach PostgreSQL: {plain_cause(cause)}.")


def _first_line(error: BaseException) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split()).rstrip(".")
