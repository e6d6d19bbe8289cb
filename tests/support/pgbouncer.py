"""PgBouncer in transaction mode, in front of a private PostgreSQL."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from dueline.errors import SetupError
from dueline_services.local.ports import free_port
from tests.support.waiting import wait_until


@contextlib.contextmanager
def pgbouncer(database_url):
    """Yield the same URL, through the pooler."""
    program = shutil.which("pgbouncer")  # on the PATH alone, so that CI can hide it
    if not program:
        raise SetupError("`pgbouncer` is not on the PATH. Debian's package puts it in /usr/sbin.")
    url, port = urlsplit(database_url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{url.username}" "{url.password}"\n')
        # A pool smaller than the number of clients, so that they really do share connections.
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={url.hostname} port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
        )
        command = [program, "--quiet", f"{folder}/pgbouncer.ini"]
        if os.geteuid() == 0:  # it refuses to stay root
            shutil.chown(folder, "nobody")
            command += ["--user", "nobody"]
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: _listens(port), what="PgBouncer")
                yield database_url.replace(f":{url.port}/", f":{port}/")
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
