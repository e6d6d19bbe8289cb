"""A private PostgreSQL server with a synchronous replica."""

import contextlib
import subprocess

import psycopg

from dueline_services.local import install
from dueline_services.local.postgres import Postgres
from tests.support.waiting import wait_until


class Replica(Postgres):
    """Starts from a copy of its primary, and then follows the primary until it is promoted."""

    def __init__(self, primary, folder):
        super().__init__(primary.prefix, folder)
        self._primary_url, self._password = primary.url, primary._password

    def promote(self):
        assert sql(self, "select pg_promote()") == [(True,)]

    def _initdb(self, data, descriptor, options):
        command = [self.prefix / "bin/pg_basebackup", "--write-recovery-conf", "--checkpoint=fast"]
        command += ["--no-sync", f"--pgdata={data}", f"--dbname={self._primary_url}"]
        subprocess.run(command, check=True, pass_fds=[descriptor], **options)


def sql(server, statement):
    with psycopg.connect(server.url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextlib.contextmanager
def replicated(folder):
    """Yield the primary, its replica, and a URL that has both hosts."""
    primary = Postgres(install(), folder / "primary")
    replica = Replica(primary, folder / "replica")
    with contextlib.ExitStack() as cleanup:
        for server in (primary, replica):
            cleanup.callback(server.kill)
            server.start()
        # Set after the copy, or the promoted replica would wait for a replica of its own.
        sql(primary, "alter system set synchronous_standby_names = '*'")
        sql(primary, "select pg_reload_conf()")
        state = "select sync_state from pg_stat_replication"
        wait_until(lambda: sql(primary, state) == [("sync",)], what="a synchronous replica")
        hosts = f"127.0.0.1:{primary.port},127.0.0.1:{replica.port}"
        yield primary, replica, primary.url.replace(f"127.0.0.1:{primary.port}", hosts)
