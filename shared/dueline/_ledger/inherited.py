"""The defaults of a server, database or role that Dueline replaces with its own."""

READ = """
    select current_setting('server_version_num')::int, version(),
        current_setting('synchronous_commit')
"""
NEVER_IDLE = "set idle_session_timeout = 0;"

_FIXED = {
    # A statement that waited for a lock must see what was committed meanwhile.
    "transaction_isolation": "read committed",
    # Dueline has its own time limits. Work that another limit cut short would repeat for ever.
    "statement_timeout": "0",
    "lock_timeout": "0",
    "array_nulls": "on",
    "transform_null_equals": "off",
    "extra_float_digits": "1",
}


def overrides(version: int, build: str, synchronous_commit: str) -> dict[str, str]:
    """The arguments are the row that `READ` gives."""
    settings = dict(_FIXED)
    if version >= 170_000:
        settings["transaction_timeout"] = "0"
    if "linux" in build:  # any other server logs a complaint whenever this is set
        settings["tcp_user_timeout"] = "10s"
    if synchronous_commit == "off":  # every other level reaches the disk
        settings["synchronous_commit"] = "on"
    return settings


def for_transaction(settings: dict[str, str]) -> str:
    """This must come before the transaction's first query."""
    return "".join(f"set local {name} = '{value}';" for name, value in settings.items())


def for_session(settings: dict[str, str]) -> str:
    names = {"transaction_isolation": "default_transaction_isolation"}
    return NEVER_IDLE + "".join(
        f"set {names.get(name, name)} = '{value}';" for name, value in settings.items()
    )
