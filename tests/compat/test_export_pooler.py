"""`dueline export`, through PgBouncer in transaction mode."""

from tests.support.pgbouncer import pgbouncer

SCHEDULES = 4500  # several pages, which must all come from one snapshot


def test_an_export_is_the_same_through_the_pooler(cluster, tmp_path):
    cluster.start("recorder").wait_ready()
    commands = [{"activity": "a", "payload": n, "delay": "1d"} for n in range(SCHEDULES)]
    commands += [
        {"id": "hourly", "activity": "a", "repeat": {"every": "1h"}},
        {"op": "pause", "id": "hourly"},
        {"op": "limit_queue", "queue": "slow", "rate": "90/m"},
    ]
    cluster.client.schedule_many(commands, wait=True)

    def export(name, url):
        result = cluster.cli("export", str(tmp_path / name), "--database-url", url)
        assert result.returncode == 0, result.stderr
        return (tmp_path / name).read_text().splitlines()

    with pgbouncer(cluster.database_url) as pooled:
        through_pooler = export("pooled.csv", pooled)
    assert len(through_pooler) == 1 + len(commands)
    assert through_pooler == export("direct.csv", cluster.database_url)
