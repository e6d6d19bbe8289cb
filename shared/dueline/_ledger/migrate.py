"""Create or upgrade a namespace's schema."""

from pathlib import Path

import psycopg
import sqlalchemy
from alembic import command
from alembic.config import Config

from dueline._base.names import Names
from dueline._ledger import inherited, schema
from dueline._ledger.connection import connection_error, conninfo
from dueline.errors import SetupError


def migrate(url: str, names: Names, version: str = schema.VERSION) -> str | None:
    """Return the version that was there before. Several callers take turns."""
    target = conninfo(url, "dueline migrate")
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(target, prepare_threshold=None),
        poolclass=sqlalchemy.NullPool,
    )
    try:
        with engine.connect() as connection:
            _begin(connection)
            before = _prepare(connection, names)
            config = Config(attributes={"connection": connection, "namespace": names.namespace})
            scripts = str(Path(__file__).with_name("migrations"))
            config.set_main_option("script_location", scripts.replace("%", "%%"))
            if before is None or before < version:
                command.upgrade(config, version)
            connection.commit()
    except sqlalchemy.exc.OperationalError as error:
        raise connection_error(error.orig or error) from None
    except sqlalchemy.exc.DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise SetupError(f"Cannot migrate the schema `{names.namespace}`: {cause}.") from None
    return before


def _begin(connection: sqlalchemy.Connection) -> None:
    settings = inherited.overrides(*connection.exec_driver_sql(inherited.READ).one())
    settings["idle_in_transaction_session_timeout"] = "60s"
    connection.rollback()  # the isolation cannot change after a query
    connection.exec_driver_sql(inherited.for_transaction(settings))


def _prepare(connection: sqlalchemy.Connection, names: Names) -> str | None:
    run, namespace = connection.exec_driver_sql, names.namespace
    encoding = run("show server_encoding").scalar()
    if encoding != "UTF8":
        raise SetupError(
            f"The database's encoding is {encoding}, which cannot hold every id. "
            "Use one created with `encoding 'UTF8'`."
        )
    run(f"select pg_advisory_xact_lock(hashtext('dueline migrate'), hashtext('{namespace}'))")
    # Asked first, since `if not exists` needs the right to create even when it does exist.
    if not run(f"select 1 from pg_namespace where nspname = '{namespace}'").scalar():
        run(f'create schema "{namespace}"')
    run(f'set local search_path = "{namespace}"')
    if not run("select to_regclass('schema_version')").scalar():
        return None
    found: str | None = run("select version_num from schema_version").scalar()
    if found and found > schema.VERSION:
        works_from = run(schema.WORKS_FROM.format(ns=f'"{namespace}"'), {"version": found}).scalar()
        schema.check_newer(found, works_from, names)
    return found
