import contextlib

import pytest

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
