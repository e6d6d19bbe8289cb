"""The tables are what the migrations make, and a migration that only adds stops no role."""

import psycopg
import pytest
import sqlalchemy as sa

from dueline._ledger import schema, tables
from dueline._ledger.statements import sql

CATALOGUE = """
    with tables as (
        select oid, relname from pg_class
        where relnamespace = %s::regnamespace and relkind = 'r' and relname <> 'schema_version')
    select relname, concat_ws(' ', attname, format_type(atttypid, atttypmod), attcollation,
                              attnotnull, attidentity, attgenerated, pg_get_expr(adbin, adrelid))
    from tables join pg_attribute on attrelid = tables.oid and attnum > 0 and not attisdropped
    left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    union all
    select relname, pg_get_constraintdef(it.oid)
    from tables join pg_constraint it on conrelid = tables.oid and contype <> 'n'
    union all
    select relname, pg_get_indexdef(indexrelid) from tables join pg_index on indrelid = tables.oid
    union all
    select sequencename, concat_ws(' ', data_type, min_value)
    from pg_sequences where schemaname = %s
"""


def catalogue(cluster):
    return set(cluster.sql(CATALOGUE, cluster.namespace, cluster.namespace))


def test_the_migrations_produce_the_tables_as_they_are_defined(cluster):
    migrated = catalogue(cluster)
    definitions = []
    recorder = sa.create_mock_engine("postgresql://", lambda ddl, *_, **__: definitions.append(ddl))
    tables.metadata.create_all(recorder, checkfirst=False)
    cluster.sql(f"drop schema {{ns}} cascade; create schema {{ns}}; {sql(*definitions)}")

    assert {name for name, _ in migrated} >= {it.name for it in tables.metadata.sorted_tables}
    assert catalogue(cluster) == migrated


@pytest.mark.parametrize(
    "change",
    [
        "kind = 'job'",
        "parent = 1",
        "repeat = '{}'",
        "is_tick = true",
        "kind = 'series'",
        "kind = 'series', repeat = '{}', state = 'dispatched'",
        "kind = 'series_run', holds_id = false",
        "kind = 'series_run', parent = 1",
        "kind = 'task', activity = null",
        "kind = 'task', wake_us = null",
        "kind = 'edge', holds_id = false",
        "kind = 'edge', holds_id = false, parent = 1, queue = null",
    ],
)
def test_a_row_must_have_what_its_kind_needs(running, change):
    running.client.schedule("record", id="plain", delay="1d", wait=True)
    with pytest.raises(psycopg.errors.CheckViolation, match="fits_its_kind"):
        running.sql(f"update {{ns}}.schedules set {change} where id = 'plain'")


def next_release_migrates(cluster, works_from):
    for table in tables.metadata.sorted_tables:
        cluster.sql(f"alter table {{ns}}.{table.name} add newer integer not null default 0")
    cluster.sql(
        f"insert into {{ns}}.schema_support values ('9000', '{works_from}');"
        "update {ns}.schema_version set version_num = '9000'"
    )


def test_roles_work_through_a_migration_that_adds_and_restart_one_at_a_time(cluster):
    cluster.up()

    def work(label):
        client = cluster.client
        client.schedule("record", id=f"{label}-once", key="k", tags=["t"])
        client.schedule("record", id=f"{label}-series", every="100ms", times=2, overlap="allow")
        for id, runs in ((f"{label}-once", 1), (f"{label}-series", 2)):
            assert cluster.wait_for_state(id)["state"] == "succeeded"
            assert len(cluster.journal.entries(id)) == runs

    work("before")
    next_release_migrates(cluster, works_from=schema.VERSION)
    work("after")
    assert cluster.serve.log.count(" ready") == 2, "a role had to start again"

    assert "is up to date (schema 9000)" in cluster.cli("migrate").stdout
    second = cluster.start("serve").wait_ready()
    cluster.serve.stop()
    work("restarted")
    assert second.running


def test_a_role_refuses_a_schema_that_has_left_it_behind(cluster):
    next_release_migrates(cluster, works_from="9000")
    for command in ("recorder", "migrate"):
        result = cluster.cli(command)
        assert (result.returncode, "Upgrade Dueline here" in result.stderr) == (1, True)


def test_get_writes_nothing(cluster):
    def writes():
        """The transactions that last wrote or locked each row."""
        return [
            cluster.sql(f"select xmin::text, xmax::text from {{ns}}.{table.name} order by 1, 2")
            for table in tables.metadata.sorted_tables
        ]

    cluster.start("recorder")
    cluster.client.schedule("record", id="asked", delay="1d", wait=True)
    before = writes()

    get = {"op": "get", "id": "asked"}
    assert cluster.client.get("asked").outcome == "found"
    assert cluster.raw.ask(get, message_id="again")["state"] == "scheduled"
    assert [it["outcome"] for it in cluster.raw.ask([get, get | {"id": "x"}])] == [
        "found",
        "not_found",
    ]
    assert writes() == before

    cluster.client.pause("asked")
    assert cluster.raw.ask(get, message_id="again")["state"] == "paused"
