"""Whether the ledger's schema is the one that this code was written for."""

from dueline._base.names import Names
from dueline._ledger.connection import Ledger, no_schema
from dueline.errors import SetupError

VERSION = "0002"


async def check(ledger: Ledger) -> None:
    rows = await ledger.fetch("select version_num from {ns}.schema_version")
    if not rows:
        raise no_schema(ledger.names)
    found = rows[0][0]
    refuse_newer(found, ledger.names)
    if found != VERSION:
        raise SetupError(
            f"The schema of `{ledger.names.namespace}` is at version {found}, and this Dueline "
            f"needs {VERSION}. Run `dueline migrate`."
        )


def refuse_newer(found: str, names: Names) -> None:
    if found > VERSION:
        raise SetupError(
            f"The schema of `{names.namespace}` is at version {found}, newer than the {VERSION} "
            "that this Dueline knows. Upgrade Dueline here (`pip install --upgrade`, from where "
            "you installed it) to the release that ran `dueline migrate`."
        )


async def open_checked(url: str, names: Names, application: str) -> Ledger:
    ledger = await Ledger.connect(url, names, application)
    try:
        await check(ledger)
        await ledger.allow_preparing()
    except BaseException:
        await ledger.close()
        raise
    return ledger
