"""What each app last declared. Only the active recorder uses these, inside its transaction."""

from dueline._commands import Declare
from dueline._ledger.connection import Ledger, as_json
from dueline._rules.declarations import Declared


async def highest_version(ledger: Ledger, app: str | None) -> str | None:
    rows = await ledger.fetch("select version from {ns}.apps where app = %(app)s", app=app)
    return rows[0][0] if rows else None


async def known(ledger: Ledger, command: Declare) -> dict[str, Declared]:
    """The app's declarations, and any that another app made for the same ids."""
    rows = await ledger.fetch(
        """
        select id, app, digest from {ns}.declarations
        where app = %(app)s or id = any(array(select json_array_elements_text(%(ids)s)))
        """,
        app=command.app,
        ids=as_json(list(command.schedules)),
    )
    return {schedule_id: Declared(app, digest) for schedule_id, app, digest in rows}


def save(ledger: Ledger, command: Declare, gone: list[str]) -> None:
    ledger.write(
        """
        delete from {ns}.declarations
        where id = any(array(select json_array_elements_text(%(gone)s)));
        insert into {ns}.declarations (id, app, digest)
        select key, %(app)s, value from json_each_text(%(digests)s)
        on conflict (id) do update set app = excluded.app, digest = excluded.digest;
        insert into {ns}.apps (app, version)
        select %(app)s, %(version)s where %(version)s is not null
        on conflict (app) do update set version = excluded.version
        """,
        app=command.app,
        version=command.version,
        digests=as_json({name: digest for name, (digest, _) in command.schedules.items()}),
        gone=as_json(gone),
    )
