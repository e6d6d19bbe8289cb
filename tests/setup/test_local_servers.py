"""The private servers, with real processes."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest

from dueline.errors import SetupError
from dueline_services.local import Postgres, Servers, install
from tests.support.servers import shared_servers

OWNER = """
import sys
from pathlib import Path
from dueline_services.local import Servers

with Servers(Path(sys.argv[1])):
    print("ready", flush=True)
    sys.stdin.read()
"""


def living_processes() -> dict[int, int]:
    """The parent of each."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="])
    rows = [line.split() for line in listing.splitlines()]
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith(b"Z")}


def descendants(root: int) -> set[int]:
    parents = living_processes()
    family = {root}
    while found := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= found
    return family - {root}


def test_data_survives_a_kill_and_a_move_to_other_ports(tmp_path: Path) -> None:
    tmp_path.chmod(0o700)
    folder = tmp_path / "with spaces, é" / ("long" * 30)
    with Servers(folder) as first:
        with pytest.raises(SetupError, match="already running"), Servers(folder):
            pass
        with psycopg.connect(first.database_url) as connection:
            connection.execute("create table kept as select 'é' as word")
        first.rabbitmq.ctl("add_vhost", "kept")
        first.rabbitmq.kill()
        first.postgres.kill()

    with (
        socket.create_server(("127.0.0.1", first.postgres.port)),
        socket.create_server(("127.0.0.1", first.rabbitmq.port)),
        Servers(folder) as second,
        psycopg.connect(second.database_url) as connection,
    ):
        assert connection.execute("select word from kept").fetchall() == [("é",)]
        assert "kept" in second.rabbitmq.ctl("list_vhosts").split()
    assert tmp_path.stat().st_mode & 0o777 == 0o700
    assert (folder / "postgres/identity.json").stat().st_mode & 0o777 == 0o600


def test_an_erased_server_comes_back_empty_at_the_same_url(tmp_path: Path) -> None:
    postgres = Postgres(install(), tmp_path)
    try:
        postgres.start()
        url = postgres.url
        with psycopg.connect(url) as connection:
            connection.execute("create table gone ()")
        with pytest.raises(SetupError, match="is running"):
            postgres.erase()
        postgres.kill()
        postgres.erase()
        postgres.start()
        with psycopg.connect(url) as connection:
            assert connection.execute("select to_regclass('gone')").fetchall() == [(None,)]
    finally:
        postgres.stop()


def test_nothing_outlives_a_killed_owner(tmp_path: Path) -> None:
    command = [sys.executable, "-c", OWNER, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout
        assert owner.stdout.readline() == b"ready\n"
        family = descendants(owner.pid)
        assert len(family) >= 6  # PostgreSQL, RabbitMQ, epmd, and a supervisor for each
        assert os.getsid(0) not in {os.getsid(pid) for pid in family}
        owner.kill()
    deadline = time.monotonic() + 40
    while family & living_processes().keys():
        assert time.monotonic() < deadline, "a server was left behind"
        time.sleep(0.1)


def test_a_failed_start_shows_the_log(tmp_path: Path) -> None:
    postgres = Postgres(install(), tmp_path, settings={"no_such_setting": "1"})
    with pytest.raises(SetupError, match=r"unrecognized configuration parameter.*no_such_setting"):
        postgres.start()


def test_programs_are_not_run_from_a_folder_that_others_can_write(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    tmp_path.chmod(0o777)
    monkeypatch.setenv("DUELINE_CACHE_DIR", str(tmp_path))
    with pytest.raises(SetupError, match="written by other users"):
        install()


def test_a_missing_server_fails_the_tests(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        monkeypatch.setenv("DUELINE_AMQP_URL", f"amqp://{address}")
        monkeypatch.delenv("DUELINE_DATABASE_URL", raising=False)
        with pytest.raises(SetupError, match="DATABASE_URL is not set"), shared_servers(tmp_path):
            pass
        monkeypatch.setenv("DUELINE_DATABASE_URL", f"postgresql://{address}/absent")
        with pytest.raises(SetupError, match="Cannot reach PostgreSQL"), shared_servers(tmp_path):
            pass
