"""TLS to both servers, with the URLs on the operations page."""

import asyncio
import contextlib
import re
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives import serialization

from dueline import AsyncClient, Client, NotSent, SetupError
from dueline._broker import connect
from dueline.errors import Unavailable
from tests.support.cluster import APP, Cluster
from tests.support.docs import read

# It leads to 127.0.0.1, but is not the name in the certificate.
OTHER_NAME = "127.1"
CA = "cacertfile=$/ca.pem"
PAIR = "certfile=$/client.pem&keyfile=$/client.key"


def from_page(secured, variable):
    [query] = re.findall(rf"export {variable}='.*\?(.*)'", read("docs/operations.md"))
    return query.replace("/etc/dueline", str(secured.folder))


def amqps(secured, query, **where):
    return secured.amqps_url(query.replace("$", str(secured.folder)), **where)


def open_and_close(url):
    async def main():
        async with await connect([url], "test") as connection:
            assert connection.is_open

    asyncio.run(main())


@pytest.fixture
def namespace(secured, tmp_path):
    with contextlib.closing(Cluster(secured.amqp_url, secured.database_url, tmp_path)) as cluster:
        yield cluster


def test_every_role_and_both_clients_work_over_tls(secured, namespace):
    url = secured.amqps_url(from_page(secured, "DUELINE_AMQP_URL"))
    database_url = secured.tls_database_url(from_page(secured, "DUELINE_DATABASE_URL"))
    urls = {"DUELINE_AMQP_URL": url, "DUELINE_DATABASE_URL": database_url}
    assert namespace.cli("migrate", **urls).stderr == ""
    namespace.up(APP, **urls)

    async def schedule_large():
        async with AsyncClient(url, namespace=namespace.namespace, deadline="30s") as client:
            await client.schedule("record", "x" * 1_000_000, id="large", wait=True)

    asyncio.run(schedule_large())
    with Client(url, namespace=namespace.namespace, deadline="30s") as client:
        assert client.schedule("countdown", 1, id="own", wait=True).outcome == "scheduled"
    namespace.sql("""select {ns}.submit('{"id": "outbox", "activity": "quick"}')""")
    namespace.wait_for_counts(succeeded=4)

    listed = secured.rabbitmq.ctl("list_connections", "ssl", "--no-table-headers").split()
    assert set(listed) == {"true"}
    assert secured.sql(
        "select distinct ssl, client_dn is not null from pg_stat_ssl "
        "join pg_stat_activity using (pid) where application_name like 'dueline%'"
    ) == [(True, True)]
    namespace.runner.stop()
    namespace.serve.stop()


@pytest.mark.parametrize(
    ("query", "host", "complaint"),
    [
        (PAIR, "127.0.0.1", "certificate verify failed.*cacertfile"),
        (f"cacertfile=$/other-ca.pem&{PAIR}", "127.0.0.1", "certificate verify failed.*cacertfile"),
        (f"{CA}&{PAIR}", OTHER_NAME, "mismatch.*host name"),
        (f"{CA}&{PAIR}&server_name_indication=a.example", "127.0.0.1", "mismatch.*host name"),
        (CA, "127.0.0.1", "`certfile`"),
        (f"{CA}&certfile=$/stranger.pem&keyfile=$/stranger.key", "127.0.0.1", "`certfile`"),
    ],
)
def test_a_wrong_certificate_is_refused_with_a_remedy(secured, query, host, complaint):
    url = amqps(secured, query, host=host)
    with Client(url, deadline="30s") as client, pytest.raises(NotSent, match=complaint):
        client.schedule("quick")


def test_the_plain_port_is_not_mistaken_for_an_outage(secured):
    with pytest.raises(SetupError, match="does not speak TLS"):
        open_and_close(secured.amqp_url.replace("amqp:", "amqps:"))


def test_the_tls_port_asks_for_amqps(secured):
    with pytest.raises(Unavailable, match="needs amqps://"):
        open_and_close(secured.amqps_url("").replace("amqps:", "amqp:"))


def test_the_expected_name_can_differ_from_the_address(secured):
    query = f"{CA}&{PAIR}&server_name_indication=127.0.0.1&heartbeat=30"
    open_and_close(amqps(secured, query, host=OTHER_NAME))


def test_pikas_own_options_verify_too(secured):
    def url(ca, **where):
        files = {"ca_certs": ca, "certfile": "client.pem", "keyfile": "client.key"}
        options = {name: str(secured.folder / file) for name, file in files.items()}
        return secured.amqps_url(f"ssl_options={quote(repr(options))}", **where)

    open_and_close(url("ca.pem"))
    with pytest.raises(SetupError, match="certificate verify failed"):
        open_and_close(url("other-ca.pem"))
    with pytest.raises(SetupError, match="mismatch"):
        open_and_close(url("ca.pem", host=OTHER_NAME))


def test_a_key_with_a_password(secured, tmp_path):
    key = serialization.load_pem_private_key((secured.folder / "client.key").read_bytes(), None)
    locked = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"a&b+c"),
    )
    (tmp_path / "locked.key").write_bytes(locked)
    url = amqps(secured, f"{CA}&certfile=$/client.pem&keyfile={tmp_path}/locked.key")
    open_and_close(f"{url}&password=a%26b+c")
    with pytest.raises(SetupError, match="`password` if the key has one"):
        Client(url)


@pytest.mark.parametrize(
    ("scheme", "query", "complaint"),
    [
        ("amqp", CA, "`cacertfile`.*amqps://"),
        ("amqps", f"{CA}&ssl_options=%7B%7D", "no `ssl_options`"),
        ("amqps", "cacertfile=", "`cacertfile`.*is empty"),
        ("amqps", "cacertfile=$/missing.pem", "`cacertfile`.*No such file"),
        ("amqps", "cacertfile=$/client.key", "`cacertfile`.*PEM file"),
        ("amqps", "keyfile=$/client.key", "need a `certfile`"),
        ("amqps", "certfile=$/client.pem&keyfile=$/stranger.key", "`keyfile`.*mismatch"),
        ("amqps", "verify=verify_none", "not a valid URL"),
    ],
)
def test_wrong_parameters_are_refused_before_connecting(secured, scheme, query, complaint):
    with pytest.raises(SetupError, match=complaint):
        Client(amqps(secured, query).replace("amqps", scheme, 1))


def test_a_role_exits_on_a_broker_that_it_cannot_trust(secured, namespace):
    result = namespace.cli("runner", APP, DUELINE_AMQP_URL=amqps(secured, PAIR))
    assert result.returncode == 1
    assert "certificate verify failed" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("/ca.pem", "/other-ca.pem", "certificate verify failed"),
        ("?", "?host=a.example&hostaddr=127.0.0.1&", "does not match host name"),
        ("/client.", "/absent.", "requires a valid client certificate"),
    ],
)
def test_a_wrong_certificate_for_the_ledger_is_named(secured, namespace, right, wrong, complaint):
    url = secured.tls_database_url(from_page(secured, "DUELINE_DATABASE_URL"))
    result = namespace.cli("list", DUELINE_DATABASE_URL=url.replace(right, wrong))
    assert result.returncode == 1
    assert complaint in result.stderr
    assert "secret" not in result.stderr
