"""Leads clients to memory."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from dueline.client import AsyncClient, Client
from dueline.client.route import Route, Routed
from dueline.errors import SetupError
from dueline.testing.cluster import NAMES, MemoryCluster

_capturing = threading.Lock()


def clients(cluster: MemoryCluster) -> tuple[Client, AsyncClient]:
    client = Client._over(
        NAMES, lambda: cluster.now_us, lambda it: cluster.submit(it.body), cluster.new_id
    )
    return client, client._async_twin


@contextlib.contextmanager
def capturing(route: Route) -> Iterator[None]:
    """Have every client in the process take `route`, and go back to its own afterwards.

    This is decided at each call, not when a client is made: one that a module made at import must
    not reach a real server, and one that is cached must not stay with an earlier test's sandbox.
    """

    def keep_own(client: Routed, own: Route) -> None:
        vars(client)["_route"] = own

    if not _capturing.acquire(blocking=False):
        raise SetupError("A sandbox is open already. Leave its `with` block first.")
    every_client: Any = Routed
    every_client._route = property(lambda _: route, keep_own)
    try:
        yield
    finally:
        del every_client._route
        _capturing.release()
