"""Run the examples on a page of the manual."""

import contextlib
import re
import subprocess
import sys

from tests.support.cluster import ROOT

FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return [text for kind, text in FENCED.findall(read(page)) if kind == language]


def save_python(page, path):
    path.write_text("\n".join(blocks(page, "python")))
    return path


def run_script(cluster, path):
    environment = cluster.environment(DUELINE_AMQP_URL=cluster.settings.amqp_urls[0])
    result = subprocess.run(
        [sys.executable, path],
        env=environment,
        capture_output=True,
        text=True,
        timeout=90,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout


@contextlib.contextmanager
def runner(cluster, name, folder):
    role = cluster.start("runner", name, cwd=folder)
    try:
        yield role.wait_ready()
    finally:
        role.stop()
