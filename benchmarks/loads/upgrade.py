"""How long the ledger takes to migrate from the first release's schema."""

import time

from dueline._ledger.migrate import migrate

ROWS = 1_000_000
_COLUMNS = "serial, series, due_us, created_us, slot, id, run_id, activity, queue, terms, payload"
_VALUES = """n, mod(n, 2) * (n - 1), n, n, mod(n, 1024), md5(n::text), md5(n::text), 'work',
    'default', '{}', '{"user": 42}'"""


def migration(dueline):
    """A million live rows and a million ended ones. Half of each are the runs of a series."""
    dueline.start(roles=())
    cluster, rows = dueline.cluster, dueline.scaled(ROWS)
    cluster.sql("drop schema {ns} cascade")
    migrate(cluster.settings.database_url, cluster.settings.names, "0001")
    cluster.sql(
        f"""
        insert into {{ns}}.schedules ({_COLUMNS}, wake_us, holds_id, is_tick)
        select {_VALUES}, n, mod(n, 2) = 0, mod(n, 2) = 1
        from generate_series(2, {rows} + 1) n;
        insert into {{ns}}.history ({_COLUMNS}, ended_us, state,
                                    version, dispatch, attempts, interruptions)
        select {_VALUES}, n, 'succeeded', 1, 1, 1, 0
        from generate_series({rows} + 2, 2 * {rows} + 1) n
        """
    )
    cluster.sql("checkpoint")
    began = time.monotonic()
    cluster.migrate()
    return {"migrated in (s)": time.monotonic() - began}
