import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.driving import Console, open_shop
from tests.support.cluster import Cluster


@pytest.fixture(scope="package")
def shop(servers, tmp_path_factory):
    """Shared by these tests, which change only schedules of their own."""
    folder = tmp_path_factory.mktemp("shop")
    with contextlib.closing(Cluster(servers.amqp_url, servers.database_url, folder)) as cluster:
        yield open_shop(cluster.migrate())


@pytest.fixture(scope="package")
def console(shop):
    with Console(shop) as console:
        yield console
        console.role.stop()
    assert "Traceback" not in console.role.log


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no `chromium` on PATH.")
    expect.set_options(timeout=30_000)
    flags = ["--disable-background-networking", "--no-proxy-server"]
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=program, args=flags)) as it,
    ):
        yield it
