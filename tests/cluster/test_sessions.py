"""Writing to the outbox: with each library, in SQL, and with the least rights. No role runs."""

import asyncio
import contextlib
import json
import subprocess
import sys
import uuid

import asyncpg
import django.db
import psycopg
import psycopg2
import pytest
import sqlalchemy
from asgiref.sync import async_to_sync
from django.conf import settings as django_settings
from django.db import transaction
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio

from dueline._base import limits
from dueline._base.names import Names
from dueline.client.session import submit, submit_async
from dueline.errors import SetupError, WrongCall
from tests.support.cluster import Cluster

# With all that a driver could take for a placeholder or an escape.
BODY = json.dumps({"id": "100% :x $1 ? it's \\ é😀 \0"}, ensure_ascii=False).encode()


@pytest.fixture(scope="module")
def ledger(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    with contextlib.closing(Cluster(servers.amqp_url, servers.database_url, folder)) as cluster:
        given = conninfo_to_dict(cluster.settings.database_url)
        login = {key.upper(): given.get(key, "") for key in ("user", "password", "host", "port")}
        postgresql = {"ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"]} | login
        sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        django_settings.configure(DATABASES={"default": postgresql, "other": sqlite})
        django.setup()
        yield cluster.migrate()
        django.db.connections.close_all()


def take(ledger):
    return [body.encode() for (body,) in ledger.sql("delete from {ns}.outbox returning body")]


def through_sqlalchemy(driver, open_session):
    def write(url, names, commit):
        engine = sqlalchemy.create_engine(url.replace("postgresql", f"postgresql+{driver}", 1))
        with contextlib.ExitStack() as stack:
            stack.callback(engine.dispose)
            session = stack.enter_context(contextlib.closing(open_session(engine)))
            submit(session, names, BODY)
            session.commit() if commit else session.rollback()

    return write


def through_async_sqlalchemy(driver, open_session):
    async def write(url, names, commit):
        engine = aio.create_async_engine(url.replace("postgresql", f"postgresql+{driver}", 1))
        session = open_session(engine)
        if isinstance(session, aio.AsyncConnection):
            await session.start()
        try:
            await submit_async(session, names, BODY)
            await (session.commit() if commit else session.rollback())
        finally:
            await session.close()
            await engine.dispose()

    return lambda *arguments: asyncio.run(write(*arguments))


def through_driver(connect, call=submit):
    def write(url, names, commit):
        with contextlib.closing(connect(url)) as connection:
            call(connection, names, BODY)
            connection.commit() if commit else connection.rollback()

    return write


@async_to_sync
async def through_async_psycopg(url, names, commit):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        await submit_async(connection, names, BODY)
        await (connection.commit() if commit else connection.rollback())


@async_to_sync
async def through_asyncpg_pool(url, names, commit):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
        await (begun := connection.transaction()).start()
        await submit_async(connection, names, BODY)
        await (begun.commit() if commit else begun.rollback())


def through_django(connection, call=submit):
    def write(_, names, commit):
        with transaction.atomic():
            call(connection(), names, BODY)
            transaction.set_rollback(not commit)

    return write


WAYS = {
    "session": through_sqlalchemy("psycopg", orm.Session),
    "session-psycopg2": through_sqlalchemy("psycopg2", orm.Session),
    "scoped": through_sqlalchemy("psycopg", lambda it: orm.scoped_session(orm.sessionmaker(it))),
    "connection": through_sqlalchemy("psycopg", lambda it: it.connect()),
    "async-session": through_async_sqlalchemy("psycopg", aio.AsyncSession),
    "async-session-asyncpg": through_async_sqlalchemy("asyncpg", aio.AsyncSession),
    "async-connection": through_async_sqlalchemy("asyncpg", lambda it: it.connect()),
    "async-scoped": through_async_sqlalchemy(
        "asyncpg",
        lambda it: aio.async_scoped_session(aio.async_sessionmaker(it), asyncio.current_task),
    ),
    "psycopg": through_driver(psycopg.connect),
    "psycopg-from-async": through_driver(psycopg.connect, async_to_sync(submit_async)),
    "psycopg2": through_driver(psycopg2.connect),
    "async-psycopg": through_async_psycopg,
    "asyncpg": through_asyncpg_pool,
    "django": through_django(lambda: django.db.connection),
    "django-by-alias": through_django(lambda: django.db.connections["default"]),
    "django-from-async": through_django(lambda: django.db.connection, async_to_sync(submit_async)),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_library_writes_in_the_callers_transaction(ledger, way):
    url, names = ledger.settings.database_url, ledger.settings.names
    WAYS[way](url, names, False)
    assert take(ledger) == []
    WAYS[way](url, names, True)
    assert take(ledger) == [BODY]
    with pytest.raises(SetupError, match=r"no ledger for the namespace `absent`.*dueline migrate"):
        WAYS[way](url, Names("absent"), True)


@pytest.mark.filterwarnings("ignore:Using `scoped_session` with asyncio")
def test_what_is_no_usable_session_is_refused_with_the_remedy(ledger):
    async_engine = aio.create_async_engine("postgresql+asyncpg://")
    for session, remedy in [
        (sqlalchemy.create_engine("postgresql+psycopg://"), r"engine\.begin"),
        (async_engine, r"engine\.begin"),
        (aio.AsyncSession(async_engine), "AsyncClient"),
        (orm.sessionmaker(), "Pass a SQLAlchemy session"),
        (async_engine.pool, "With a cursor, a pool"),
        (orm.Session(), "bound to one engine"),
        (orm.scoped_session(orm.sessionmaker()), "bound to one engine"),
        (orm.scoped_session(aio.async_sessionmaker(async_engine)), "AsyncClient"),
        ("postgresql://", "of type str"),
        (orm.Session(sqlalchemy.create_engine("sqlite://")), "connected to sqlite"),
        (django.db.connections["other"], "connected to sqlite"),
    ]:
        with pytest.raises(WrongCall, match=remedy):
            submit(session, ledger.settings.names, BODY)
    for unopened in (async_engine, async_engine.connect()):
        with pytest.raises(WrongCall, match=r"engine\.begin"):
            asyncio.run(submit_async(unopened, ledger.settings.names, BODY))


def test_no_database_library_is_loaded_for_it():
    libraries = {"sqlalchemy", "psycopg", "psycopg2", "asyncpg", "django"}
    script = f"import sys, dueline.client.session; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


EXPRESSIONS = [
    """'{"id": "a"}'""",
    """'{"id": "a"}'::varchar""",
    "json_build_object('id', 'a')",
    "jsonb_build_object('id', 'a')",
]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("null", "is null"),
        ("null::jsonb", "is null"),
        ("''", "not valid JSON"),
        ("'{id: 1}'", 'not valid JSON. Token "id" is invalid'),
        (f"to_json(repeat('x', {limits.MESSAGE_BYTES - 1}))", "limit is 15 MiB"),
    ],
)
def test_what_could_never_be_relayed_is_refused_at_once(ledger, expression, cause):
    with pytest.raises(psycopg.Error, match=cause):
        ledger.sql(f"select {{ns}}.submit({expression})")
    assert take(ledger) == []


@pytest.fixture
def role(ledger):
    name = f"app_{uuid.uuid4().hex[:12]}"
    ledger.sql(f"create role {name}")
    yield name
    ledger.sql(f"drop owned by {name}; drop role {name}")


@contextlib.contextmanager
def acting_as(ledger, role):
    with psycopg.connect(ledger.settings.database_url) as connection:
        connection.execute(f"set local role {role}")
        yield connection


def test_without_the_grant_not_even_a_reader_can_submit(ledger, role):
    ledger.sql(f"grant pg_read_all_data to {role}")
    for expression in EXPRESSIONS:
        with pytest.raises(psycopg.errors.InsufficientPrivilege), acting_as(ledger, role) as app:
            app.execute(f"select {ledger.namespace}.submit({expression})")
    with pytest.raises(SetupError, match="grant execute") as raised, acting_as(ledger, role) as app:
        submit(app, ledger.settings.names, BODY)
    assert take(ledger) == []

    ledger.sql(str(raised.value).partition("run: ")[2].replace("ROLE", role))
    with acting_as(ledger, role) as app:
        submit(app, ledger.settings.names, BODY)
    assert take(ledger) == [BODY]


def test_the_one_grant_allows_submitting_and_nothing_else(ledger, role):
    ledger.sql(f"grant execute on function {{ns}}.submit(text) to {role}")
    with acting_as(ledger, role) as app:
        app.execute("create temporary table outbox (body text) on commit drop")
        for expression in EXPRESSIONS:
            app.execute(f"select {ledger.namespace}.submit({expression})")
    assert [json.loads(body) for body in take(ledger)] == [{"id": "a"}] * len(EXPRESSIONS)

    tables = ledger.sql("select tablename from pg_tables where schemaname = '{ns}'")
    assert ("outbox",) in tables
    for (table,) in tables:
        for statement in ("table {}", "delete from {}", "insert into {} default values"):
            with (
                pytest.raises(psycopg.errors.InsufficientPrivilege),
                acting_as(ledger, role) as app,
            ):
                app.execute(statement.format(f"{ledger.namespace}.{table}"))
