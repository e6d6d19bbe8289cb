"""The outbox, with the recorder behind PgBouncer in transaction mode."""

import pytest

from tests.support.outbox import later, submit
from tests.support.pgbouncer import pgbouncer


@pytest.fixture
def pooled(cluster):
    with pgbouncer(cluster.settings.database_url) as url:
        yield url


def test_without_a_direct_url_it_warns_and_polls(cluster, pooled):
    recorder = cluster.start("recorder", DUELINE_DATABASE_URL=pooled, DUELINE_RECONCILE="2s")
    assert "set DUELINE_LISTEN_URL" in recorder.wait_ready().log
    for id in ("first", "second"):
        submit(cluster, later(id))
        cluster.wait_for_state(id, "scheduled")


def test_with_a_direct_url_it_listens(cluster, pooled):
    direct = cluster.database_url
    recorder = cluster.start("recorder", "--listen-url", direct, DUELINE_DATABASE_URL=pooled)
    assert "polled" not in recorder.wait_ready().log
    for id in ("first", "second"):
        submit(cluster, later(id))
        cluster.wait_for_state(id, "scheduled")


def test_a_listen_url_that_hears_nothing_is_refused(cluster, pooled):
    result = cluster.cli("recorder", DUELINE_LISTEN_URL=pooled)
    assert result.returncode == 1
    assert "was not heard" in result.stderr


@pytest.mark.parametrize("url", ["mysql://app:secret@db/x", "postgresql://app:sec@ret@db/x"])
def test_a_malformed_listen_url_is_named_and_not_quoted(cluster, url):
    result = cluster.cli("recorder", DUELINE_LISTEN_URL=url)
    assert result.returncode == 2
    assert "DUELINE_LISTEN_URL" in result.stderr
    assert "ret" not in result.stderr
