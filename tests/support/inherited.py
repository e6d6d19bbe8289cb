"""Defaults that a database or a role may set, and what Dueline must use in their place."""

import asyncio

from dueline._ledger import Ledger

AWKWARD = {
    "default_transaction_isolation": "serializable",
    "statement_timeout": "5s",
    "lock_timeout": "1ms",
    "idle_session_timeout": "1500ms",
    "idle_in_transaction_session_timeout": "1s",
    "synchronous_commit": "off",
    "standard_conforming_strings": "off",
    "bytea_output": "escape",
    "search_path": "nowhere",
    "DateStyle": "German",
    "TimeZone": "Asia/Kathmandu",
    "array_nulls": "off",
    "transform_null_equals": "on",
    "extra_float_digits": "-14",
}
OWN = {
    "transaction_isolation": "read committed",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "synchronous_commit": "on",
    "array_nulls": "on",
}


def settings_in_use(url, names):
    """Those of a single statement, and those of a transaction."""
    query = "select " + ", ".join(f"current_setting('{name}')" for name in OWN)

    async def read():
        async with await Ledger.connect(url, names, "dueline test") as ledger:
            alone = await ledger.fetch(query)
            async with ledger.transaction(query) as within:
                return [dict(zip(OWN, row, strict=True)) for row in alone + within]

    return asyncio.run(read())
