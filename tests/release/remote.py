"""A client and a command line in another process, which may run the code of a release."""

import contextlib
import functools
import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import msgspec

import dueline

ROOT = Path(__file__).parents[2]


def is_in_history(commit):
    command = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
    with contextlib.suppress(FileNotFoundError):
        return not subprocess.run(command, cwd=ROOT, capture_output=True, check=False).returncode
    return False


def unpack(commit, folder):
    """Return the variables under which a process runs that commit's code."""
    archive = subprocess.check_output(["git", "archive", commit, "shared", "services"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        files.extractall(folder)
    code = {"PYTHONPATH": f"{folder}/shared:{folder}/services"}
    command = [sys.executable, "-c", "import dueline; print(dueline.__file__)"]
    assert subprocess.check_output(command, env=code, text=True).startswith(str(folder))
    return code


class Remote:
    """Has the methods of `Client`, and those of `_Served`. Receipts come back as dicts."""

    def __init__(self, cluster, code=None):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, cluster.amqp_url],
            # Without the broker's URL, `show` does not listen for nodes for seconds on end.
            env=cluster.environment(DUELINE_AMQP_URL="", **code or {}),
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __getattr__(self, method):
        return functools.partial(self._call, method)

    def _call(self, method, /, *arguments, **keywords):
        print(json.dumps([method, arguments, keywords]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"{method}{arguments} failed: see the standard error."
        return json.loads(answer)

    def close(self):
        self._process.kill()
        self._process.communicate()


class _Served(dueline.Client):
    def cli(self, *arguments):
        """What `dueline ARGUMENTS` prints. A process for each call would take a minute in all."""
        from dueline_services.cli import main

        sys.argv = ["dueline", *arguments]
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as printed:
            try:
                main()
            except SystemExit as exit:
                assert not exit.code, arguments
        printed.seek(0)
        return printed.read()

    def spool(self, path, dead_url, commands):
        with dueline.Client(dead_url, deadline="200ms", spool=path) as client:
            return client.schedule_many(commands)


if __name__ == "__main__":
    served = _Served(sys.argv[1], deadline="30s")
    for line in sys.stdin:
        method, arguments, keywords = json.loads(line)
        result = getattr(served, method)(*arguments, **keywords)
        print(msgspec.json.encode(result).decode(), flush=True)
