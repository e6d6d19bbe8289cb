"""Whether this code can work with the ledger's schema.

A migration only adds, and says in `schema_support` which older code can go on working. So roles can
be restarted one at a time after it. What is no longer used is removed a release later.
"""

from dueline._base.names import Names
from dueline._base.settings import Settings
from dueline._ledger.connection import Ledger, no_schema
from dueline.errors import SetupError

VERSION = "0002"
WORKS_FROM = "select max(works_from) from {ns}.schema_support where version = %(version)s"


def check_newer(found: str, works_from: str | None, names: Names) -> None:
    """`works_from` is what the newer schema says of itself."""
    if works_from is None or works_from > VERSION:
        raise SetupError(
            f"The schema of `{names.namespace}` is at version {found}, newer than this Dueline, "
            f"which has {VERSION}, can work with. Upgrade Dueline here (`pip install --upgrade`, "
            "from where you installed it) to the release that ran `dueline migrate`."
        )


async def check(ledger: Ledger) -> None:
    found = await ledger.fetch_value("select max(version_num) from {ns}.schema_version")
    if found is None:
        raise no_schema(ledger.names)
    if found < VERSION:
        raise SetupError(
            f"The schema of `{ledger.names.namespace}` is at version {found}, and this Dueline "
            f"needs {VERSION}. Run `dueline migrate`."
        )
    if found > VERSION:
        check_newer(found, await ledger.fetch_value(WORKS_FROM, version=found), ledger.names)


async def open_checked(settings: Settings, application: str, url: str | None = None) -> Ledger:
    ledger = await Ledger.connect(url or settings.database_url, settings.names, application)
    try:
        await check(ledger)
        await ledger.allow_preparing()
    except BaseException:
        await ledger.close()
        raise
    return ledger
