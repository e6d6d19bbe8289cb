"""Behind a pooler, Dueline's settings hold for its own transactions and for nobody else's."""

import psycopg

from dueline._base.names import Names
from dueline._ledger.migrate import migrate
from tests.support.inherited import AWKWARD, OWN, settings_in_use
from tests.support.pgbouncer import pgbouncer


def test_defaults_are_replaced_and_nothing_is_left_behind(servers):
    with psycopg.connect(servers.database_url, autocommit=True) as admin:
        admin.execute("create database awkward")
        try:
            for name, value in AWKWARD.items():
                admin.execute(f"alter database awkward set {name} = '{value}'")
            with pgbouncer(servers.database_url.rpartition("/")[0] + "/awkward") as url:
                migrate(url, Names("pooled"))
                assert settings_in_use(url, Names("pooled")) == [OWN, OWN]
                with psycopg.connect(url, autocommit=True, prepare_threshold=None) as other:
                    for name in ("default_transaction_isolation", "lock_timeout", "array_nulls"):
                        assert other.execute(f"show {name}").fetchone() == (AWKWARD[name],)
        finally:
            admin.execute("drop database awkward with (force)")
