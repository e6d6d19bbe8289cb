"""What each app last declared. Only the active recorder uses these, inside its transaction."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from dueline._commands import Declare
from dueline._ledger.connection import Ledger
from dueline._ledger.statements import or_update
from dueline._ledger.tables import apps, declarations
from dueline._rules.commands.declare import Declared


async def highest_version(ledger: Ledger, app: str | None) -> str | None:
    found = await ledger.fetch(sa.select(apps.c.version).filter_by(app=app))
    return found[0][0] if found else None


async def known(ledger: Ledger, command: Declare) -> dict[str, Declared]:
    """The app's declarations, and any that another app made for the same ids."""
    is_its_own = declarations.c.app == command.app if command.app else sa.false()
    wanted = sa.select(declarations).where(is_its_own | declarations.c.id.in_(command.schedules))
    return {name: Declared(app, digest) for name, app, digest in await ledger.fetch(wanted)}


def save(ledger: Ledger, command: Declare, gone: list[str]) -> None:
    ledger.write(sa.delete(declarations).where(declarations.c.id.in_(gone)))
    if new := [(name, command.app, digest) for name, (digest, _) in command.schedules.items()]:
        ledger.write(or_update(insert(declarations).values(new)))
    if command.version is not None:
        ledger.write(or_update(insert(apps).values(app=command.app, version=command.version)))
