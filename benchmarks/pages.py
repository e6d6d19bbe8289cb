"""The console's pages over HTTP, with a million live schedules and a million in the history."""

import contextlib
import http.client
import statistics
import time

from dueline_services.local.ports import free_port

ROWS = 1_000_000
NOW_US = "(select (extract(epoch from now()) * 1000000)::bigint)"
_COMMON = """n, {now}, mod(n, 1024), '{prefix}-' || n, md5(n::text), 'activity_' || mod(n, 20),
    'queue_' || mod(n, 5), case when mod(n, 10) = 0 then array['common', 'user-' || n] end,
    '{{}}', '{{"user": 42}}'"""
_COLUMNS = "serial, created_us, slot, id, run_id, activity, queue, tags, options, payload"
PAGES = {
    "overview": "/",
    "schedules": "/schedules",
    "by prefix": "/schedules?prefix=ended-15",
    "by a common tag": "/schedules?tag=common",
    "by a rare tag": "/schedules?tag=user-500",
    "by state": "/schedules?state=failed",
    "with no match": "/schedules?activity=none",
    "one schedule": "/schedule?id=live-77",
    "workflows": "/workflows",
    "cluster": "/cluster",
    "rejections": "/rejections",
}


def pages(dueline):
    """Each page of the console, nine times, with 2,000,000 rows in the ledger."""
    dueline.start()
    cluster = dueline.cluster
    fill(cluster, dueline.scaled(ROWS))
    cluster.sql("vacuum {ns}.schedules, {ns}.history")  # or autovacuum would, in mid-measurement
    port = free_port()
    cluster.start("console", "--port", str(port)).wait_ready()
    return {
        f"{name} (ms)": statistics.median(_time_ms(port, path) for _ in range(9))
        for name, path in PAGES.items()
    }


def _time_ms(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as console:
        began = time.perf_counter()
        console.request("GET", path)
        response = console.getresponse()
        page = response.read().decode()
        took_s = time.perf_counter() - began
    assert response.status == 200, page
    assert "did not answer" not in page, page
    return took_s * 1000


def fill(cluster, rows=ROWS):
    """Made by SQL. They are due over a week from ten minutes on; 1 in 50 is paused or out."""
    cluster.sql(
        f"""
        insert into {{ns}}.schedules ({_COLUMNS}, due_us, wake_us, state)
        select {_COMMON.format(now=NOW_US, prefix="live")}, due_us,
               case when mod(n, 100) > 1 then due_us end,
               case mod(n, 100) when 0 then 'paused' when 1 then 'dispatched' else 'scheduled' end
        from generate_series(1, {rows}) n,
             lateral (select {NOW_US} + 600000000 + mod(n * 7919::bigint, {rows})
                             * (604800000000 / {rows})) due (due_us);
        insert into {{ns}}.history ({_COLUMNS}, due_us, ended_us, state,
                                    version, dispatch, attempts, interruptions)
        select {_COMMON.format(now=NOW_US, prefix="ended")}, at_us, at_us + 5000,
               case mod(n, 50) when 0 then 'failed' when 1 then 'cancelled' when 2 then 'missed'
                    else 'succeeded' end, 1, 1, 1, 0
        from generate_series({rows} + 1, 2 * {rows}) n,
             lateral (select {NOW_US} - (2 * {rows} - n) * 500000::bigint) ended (at_us);
        select setval('{{ns}}.serials', 2 * {rows});
        analyze {{ns}}.schedules, {{ns}}.history
        """
    )
