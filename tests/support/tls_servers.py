"""Private servers that also listen with TLS, under a private CA, and want client certificates."""

import contextlib
import os
from urllib.parse import urlsplit

import psycopg
import trustme

from dueline_services.local import CURRENT, OLDEST, Postgres, RabbitMQ, install
from dueline_services.local.ports import LOOPBACK, free_port
from tests.support.waiting import wait_until

TLS_USER = "certified"
_HBA = f"""
hostssl all {TLS_USER} {LOOPBACK}/32 scram-sha-256 clientcert=verify-ca
host    all {TLS_USER} {LOOPBACK}/32 reject
host    all all        {LOOPBACK}/32 scram-sha-256
"""


class TlsServers:
    """`amqp_url` and `database_url` are the administrator's, without TLS."""

    def __init__(self, folder):
        self.folder, self.tls_port = folder, free_port()
        self._issue("ca", server=LOOPBACK, client="client.example")
        self._issue("other-ca", stranger="client.example")
        oldest = os.environ.get("DUELINE_TEST_SERVERS") == "oldest"
        self.prefix = install(OLDEST if oldest else CURRENT)
        settings = {
            "listeners.ssl.1": f"{LOOPBACK}:{self.tls_port}",
            "ssl_options.cacertfile": folder / "ca.pem",
            "ssl_options.certfile": folder / "server.pem",
            "ssl_options.keyfile": folder / "server.key",
            "ssl_options.verify": "verify_peer",
            "ssl_options.fail_if_no_peer_cert": "true",
        }
        self.rabbitmq = RabbitMQ(self.prefix, folder / "rabbitmq", settings=settings)
        self.postgres = Postgres(self.prefix, folder / "postgres")

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self.rabbitmq.kill)
            stack.callback(self.postgres.stop)
            self.rabbitmq.launch()
            self.postgres.start()
            self.amqp_url, self.database_url = self.rabbitmq.url, self.postgres.url
            self._secure_postgres()
            self.rabbitmq.wait_until_ready()
            yield self

    def sql(self, statement):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def amqps_url(self, query, host=LOOPBACK):
        login = urlsplit(self.amqp_url).netloc.partition("@")[0]
        return f"amqps://{login}@{host}:{self.tls_port}/%2F?{query}"

    def tls_database_url(self, query, host=LOOPBACK):
        return f"postgresql://{TLS_USER}:secret@{host}:{self.postgres.port}/postgres?{query}"

    def _issue(self, name, **holders):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / f"{name}.pem")
        for holder, identity in holders.items():
            issued = authority.issue_cert(identity)
            issued.cert_chain_pems[0].write_to_path(self.folder / f"{holder}.pem")
            issued.private_key_pem.write_to_path(self.folder / f"{holder}.key")
            (self.folder / f"{holder}.key").chmod(0o600)

    def _secure_postgres(self):
        # The server may run as another user, who can reach only its data.
        data = self.postgres.folder / "data"
        for setting, name in (("ca", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")):
            (data / name).write_bytes((self.folder / name).read_bytes())
            (data / name).chmod(0o600)
            os.chown(data / name, data.stat().st_uid, -1)
            self.sql(f"alter system set ssl_{setting}_file = '{name}'")
        (data / "pg_hba.conf").write_text(_HBA)
        self.sql(f"create role {TLS_USER} login password 'secret'")
        self.sql(f"grant create on database postgres to {TLS_USER}")
        self.sql("alter system set ssl = on")
        self.sql("select pg_reload_conf()")
        wait_until(lambda: self.sql("show ssl") == [("on",)])
