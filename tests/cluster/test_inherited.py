"""Dueline works whatever defaults its database gives a session."""

import contextlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.cluster import Cluster
from tests.support.inherited import AWKWARD, OWN, settings_in_use
from tests.support.outbox import submit
from tests.support.waiting import wait_until


@pytest.fixture
def awkward(servers, tmp_path):
    """A namespace whose roles have these defaults. The test's own connections do not."""
    role = f"awkward_{uuid.uuid4().hex[:12]}"
    with contextlib.closing(Cluster(servers.amqp_url, servers.database_url, tmp_path)) as cluster:
        url = urlsplit(cluster.settings.database_url)
        cluster.sql(f"create role {role} login password 'secret'")
        cluster.sql(f'grant create on database "{url.path[1:]}" to {role}')
        for name, value in AWKWARD.items():
            cluster.sql(f"alter role {role} set {name} = '{value}'")
        netloc = f"{role}:secret@{url.netloc.rpartition('@')[2]}"
        cluster.role, cluster.role_url = role, url._replace(netloc=netloc).geturl()
        yield cluster
    cluster.sql(f"drop owned by {role}; drop role {role}")


def test_awkward_defaults_change_nothing(awkward):
    as_role = {"DUELINE_DATABASE_URL": awkward.role_url}
    lock = "select pg_advisory_xact_lock(hashtext('dueline migrate'), hashtext(%s))"
    waiting = "select 1 from pg_stat_activity where usename = %s and wait_event = 'advisory'"
    with ThreadPoolExecutor() as pool:
        with psycopg.connect(awkward.settings.database_url) as holder:
            holder.execute(lock, [awkward.namespace])
            both = [pool.submit(awkward.cli, "migrate", **as_role) for _ in range(2)]
            wait_until(lambda: len(awkward.sql(waiting, awkward.role)) == 2, what="two migrations")
        assert [it.result().stderr for it in both] == ["", ""]
    assert settings_in_use(awkward.role_url, awkward.settings.names) == [OWN, OWN]

    awkward.up(**as_role)
    time.sleep(2)  # idle for longer than the server allows
    odd = "a\\b'c\\\\\"é"
    commands = [{"id": f"{odd}{n}", "activity": "record", "payload": odd} for n in range(2)]
    awkward.client.schedule_many([commands[0] | {"tags": [odd], "key": odd}, commands[1]])
    submit(awkward, {"id": "outbox", "activity": "quick"})
    awkward.wait_for_counts(succeeded=3)
    for command in commands:
        assert awkward.show(command["id"])["payload"] == odd
    found = awkward.cli("list", "--tag", odd, "--json", **as_role)
    assert (found.stderr, found.stdout.count('"record"')) == ("", 1)
    assert awkward.serve.log.count(" ready") == 2, awkward.serve.log
