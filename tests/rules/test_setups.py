"""Other systems, folders and certificates than the usual ones."""

import asyncio
import datetime
import errno
import fcntl
import json
import os
import ssl
import subprocess
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dueline import SetupError
from dueline._base.names import Names
from dueline._base.settings import DEV_FILE, Settings
from dueline._broker import connect
from dueline._ledger import inherited
from dueline.client.request import Request
from dueline.client.spool_file import SpoolFile
from dueline_services.runner.app_check import check_app
from tests.support.cluster import DUELINE

LINUX = "PostgreSQL 18.1 on x86_64-pc-linux-gnu"
AMQP, DATABASE = "amqp://u:p@127.0.0.1:1/%2F", "postgresql://u:p@127.0.0.1:2/postgres"


def test_a_server_is_given_only_the_settings_that_it_has():
    assert {"tcp_user_timeout", "transaction_timeout"} <= set(
        inherited.overrides(180001, LINUX, "on")
    )
    old_mac = inherited.overrides(140010, "PostgreSQL 14.10 on aarch64-apple-darwin23.2.0", "on")
    assert not {"tcp_user_timeout", "transaction_timeout"} & set(old_mac)


@pytest.mark.parametrize("level", ["local", "remote_write", "remote_apply"])
def test_a_durable_commit_level_is_kept(level):
    assert "synchronous_commit" not in inherited.overrides(180001, LINUX, level)


@pytest.mark.parametrize("problem", [None, errno.ENOTSUP, errno.EIO])
def test_on_macos_the_spool_empties_the_drives_cache(tmp_path, monkeypatch, problem):
    asked = []

    def control(descriptor, command):
        asked.append((os.fstat(descriptor).st_ino, command))
        if problem:
            raise OSError(problem, os.strerror(problem))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    spool, request = SpoolFile(tmp_path / "spool", "a"), Request(False, "m", [b"{}"], [None], True)
    if problem == errno.EIO:
        with pytest.raises(OSError, match="Input/output"):
            spool.append(request)
    else:
        spool.append(request)
    assert (spool.path.stat().st_ino, 51) in asked
    assert spool.is_empty() == (problem == errno.EIO)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("DUELINE_AMQP_URL", "DUELINE_DATABASE_URL", "DUELINE_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def dev_above(folder, monkeypatch):
    running = {"pid": os.getpid(), "amqp_url": AMQP, "database_url": DATABASE, "namespace": "mine"}
    DEV_FILE.parent.mkdir()
    DEV_FILE.write_text(json.dumps(running))
    (folder / "a/b").mkdir(parents=True)
    monkeypatch.chdir(folder / "a/b")


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"amqp_url": AMQP},
        {"database_url": DATABASE},
        {"database_url": DATABASE.replace("postgresql:", "postgresql+psycopg:")},
    ],
)
def test_dev_is_found_from_below_and_from_one_of_its_urls(dev_above, given):
    found = Settings.find(**given)
    assert (found.amqp_urls, found.database_url, found.names) == ([AMQP], DATABASE, Names("mine"))


def test_dev_is_never_paired_with_another_server(dev_above):
    found = Settings.find(database_url="postgresql://u:p@127.0.0.1:3/postgres")
    assert "DUELINE_AMQP_URL" not in found.environment()
    found = Settings.find(amqp_url="amqp://u:p@127.0.0.1:3/%2F")
    assert "DUELINE_DATABASE_URL" not in found.environment()


def test_dev_reports_a_broken_app_before_it_starts_anything(folder):
    (folder / "tasks.py").write_text("import os\nos.environ['DUELINE_DATABASE_URL']\n1 / 0\n")
    result = subprocess.run(
        [*DUELINE, "dev", "tasks:app"], capture_output=True, text=True, timeout=90, check=False
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "ZeroDivisionError" in result.stderr
    assert not DEV_FILE.parent.exists()


def test_an_app_that_connects_as_it_is_imported_is_left_to_the_runner(folder):
    (folder / "tasks.py").write_text(
        "import os, psycopg\nopen('imported', 'w')\n"
        "psycopg.connect(os.environ['DUELINE_DATABASE_URL'])\n"
    )
    check_app("tasks:app", Names("mine"))
    assert (folder / "imported").exists()


FIRST_PROCESS = """
import ctypes, os, signal, subprocess, sys, time
from dueline_services.runner.init_process import fork_and_reap

ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # inherit orphans, as a container's first process does
fork_and_reap()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
orphan = subprocess.getoutput("sleep 0.1 >/dev/null 2>&1 & echo $!")
deadline = time.monotonic() + 20
while os.path.exists(f"/proc/{orphan}") and time.monotonic() < deadline:
    time.sleep(0.02)
print(os.path.exists(f"/proc/{orphan}"), flush=True)
time.sleep(20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux")
def test_a_first_process_reaps_orphans_and_passes_on_signals_and_the_exit_code():
    with subprocess.Popen([sys.executable, "-c", FIRST_PROCESS], stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"False\n"
        first.terminate()
        assert first.wait(30) == 7


def write_chain(folder, flaw):
    """A private CA and a server's certificate, which are sound but for the flaw."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    extensions = {
        "ca": {
            "constraints": (x509.BasicConstraints(True, None), flaw != "critical"),
            "usage": (signs, True),
            "subject": (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        },
        "server": {
            "authority": (authority, False),
            "names": (x509.SubjectAlternativeName([x509.DNSName("localhost")]), False),
        },
    }
    for name, its in extensions.items():
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={it}") for it in (name, "ca"))
        day = datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), 1, now - day, now + day
        )
        for extension in its.keys() - {flaw}:
            builder = builder.add_extension(*its[extension])
        pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        (folder / f"{name}.pem").write_bytes(pem)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "key.pem").write_bytes(key.private_bytes(*form, serialization.NoEncryption()))


@pytest.mark.parametrize("flaw", ["critical", "usage", "subject", "authority"])
def test_a_ca_that_fails_the_strict_checks_is_explained(tmp_path, monkeypatch, flaw):
    def strict(*, default=ssl.create_default_context, **options):
        context = default(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    if sys.version_info < (3, 13):
        monkeypatch.setattr(ssl, "create_default_context", strict)
    write_chain(tmp_path, flaw)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "key.pem")

    async def attempt():
        async with await asyncio.start_server(print, "127.0.0.1", ssl=context) as server:
            port = server.sockets[0].getsockname()[1]
            query = f"cacertfile={tmp_path}/ca.pem&server_name_indication=localhost"
            await connect([f"amqps://u:p@127.0.0.1:{port}/?{query}"], "test")

    with pytest.raises(SetupError, match=r"certificate verify failed: .*Python 3\.13"):
        asyncio.run(attempt())
