"""Write commands to the outbox, in the caller's own transaction.

No database library is imported here: if the caller holds a session, its library is already loaded.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from dueline._base.names import Names
from dueline.errors import SetupError, WrongCall

_SQLALCHEMY = ("sqlalchemy.orm.Session", "sqlalchemy.engine.Connection")
_SQLALCHEMY_ASYNC = (
    "sqlalchemy.ext.asyncio.AsyncSession",
    "sqlalchemy.ext.asyncio.AsyncConnection",
)
_SCOPED = ("sqlalchemy.orm.scoped_session", "sqlalchemy.ext.asyncio.async_scoped_session")
_PSYCOPG = ("psycopg.Connection", "psycopg2.extensions.connection")
_PSYCOPG_ASYNC = "psycopg.AsyncConnection"
_ASYNCPG = "asyncpg.Connection"
_DJANGO = (
    "django.db.backends.base.base.BaseDatabaseWrapper",
    "django.utils.connection.ConnectionProxy",
)
_ENGINES = ("sqlalchemy.engine.Engine", "sqlalchemy.ext.asyncio.AsyncEngine")

_NO_PRIVILEGE = "42501"
_NO_SCHEMA_OR_FUNCTION = ("3F000", "42883")


def submit(session: Any, names: Names, body: bytes) -> None:
    """`body` is one command or an array, as on the wire. Committing is left to the caller."""
    session = _unscoped(session)
    with _explained(names):
        if _is(session, *_SQLALCHEMY):
            session.execute(_for_sqlalchemy(session, names), {"body": body.decode()})
        elif _is(session, *_PSYCOPG, *_DJANGO):
            if _is(session, *_DJANGO):
                _check_postgresql(session.vendor)
            with session.cursor() as cursor:
                cursor.execute(_submit_sql(names, "%s"), [body.decode()])
        else:
            raise _unusable(session)


async def submit_async(session: Any, names: Names, body: bytes) -> None:
    """A session that is not async blocks the loop here, as it does for any other statement."""
    session = _unscoped(session)
    with _explained(names):
        if _is(session, *_SQLALCHEMY_ASYNC):
            await session.execute(_for_sqlalchemy(session, names), {"body": body.decode()})
        elif _is(session, _PSYCOPG_ASYNC):
            await session.execute(_submit_sql(names, "%s"), [body.decode()])
        elif _is(session, _ASYNCPG):
            await session.execute(_submit_sql(names, "$1"), body.decode())
        elif _is(session, *_DJANGO):
            # Django keeps its connection, and so the transaction, on its thread for sync code.
            sync_to_async = importlib.import_module("asgiref.sync").sync_to_async
            await sync_to_async(submit)(session, names, body)
        else:
            submit(session, names, body)


def _is(session: object, *class_paths: str) -> bool:
    for path in class_paths:
        module, _, name = path.rpartition(".")
        if isinstance(session, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def _unscoped(session: Any) -> Any:
    """Either kind of scope can hold either kind of session, and only an async one is awaited."""
    return session() if _is(session, *_SCOPED) else session


def _submit_sql(names: Names, placeholder: str) -> str:
    return f'select "{names.namespace}".submit(cast({placeholder} as text))'


def _for_sqlalchemy(session: Any, names: Names) -> object:
    sqlalchemy = sys.modules["sqlalchemy"]
    if getattr(session, "sync_connection", True) is None:
        raise WrongCall("`session` is not open. Pass what `async with engine.begin()` gives.")
    try:
        bind = session if hasattr(session, "dialect") else session.get_bind()
    except sqlalchemy.exc.UnboundExecutionError as error:
        raise WrongCall(
            "`session` has no connection of its own. Pass a session that is bound to one engine, "
            "or an open connection, such as `session.connection(bind_arguments=...)` gives."
        ) from error
    _check_postgresql(bind.dialect.name)
    return sqlalchemy.text(_submit_sql(names, ":body"))


def _check_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise WrongCall(
            f"`session` is connected to {vendor}, but it must be on the ledger's own PostgreSQL "
            "database. From any other database, use `client.guard`."
        )


def _unusable(session: object) -> WrongCall:
    if _is(session, *_SQLALCHEMY_ASYNC, _PSYCOPG_ASYNC, _ASYNCPG):
        remedy = "which is async. Use it with `AsyncClient`"
    elif _is(session, *_ENGINES):
        remedy = "which is in no transaction. Pass the connection that `engine.begin()` gives"
    else:
        remedy = (
            "which Dueline cannot write to. Pass a SQLAlchemy session or connection, "
            "a psycopg or asyncpg connection, or `django.db.connection`. With a cursor, a pool or "
            "a session factory, pass the connection or session that your transaction is in"
        )
    return WrongCall(f"`session` is of type {type(session).__name__}, {remedy}.")


@contextlib.contextmanager
def _explained(names: Names) -> Iterator[None]:
    """Explain setup errors. Leave others as the driver raised them, for the caller's retries."""
    try:
        yield
    except Exception as error:
        state, namespace = _sqlstate(error), names.namespace
        if state == _NO_PRIVILEGE:
            raise SetupError(
                "The role of `session` may not submit commands. As the role that ran `dueline "
                f'migrate`, run: grant execute on function "{namespace}".submit(text) to ROLE'
            ) from error
        if state in _NO_SCHEMA_OR_FUNCTION:
            raise SetupError(
                f"The database of `session` has no ledger for the namespace `{namespace}`. Check "
                "the namespace, or run `dueline migrate`. From a database that is not the "
                "ledger's, use `client.guard`."
            ) from error
        raise


def _sqlstate(error: Exception) -> str | None:
    """SQLAlchemy and Django wrap the driver's error."""
    for each in (error, error.__cause__):
        if state := getattr(each, "sqlstate", None) or getattr(each, "pgcode", None):
            return str(state)
    return None
