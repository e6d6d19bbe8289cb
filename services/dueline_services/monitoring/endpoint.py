"""`/metrics`, `/healthz` and `/readyz`. They answer from memory, and ask no server anything.

Threads serve them, so that a stuck event loop can be reported and a slow client delays no run.
"""

import asyncio
import contextlib
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

from dueline._base.log import log
from dueline.errors import SetupError
from dueline_services.monitoring import exposition, metrics
from dueline_services.monitoring.instruments import Instrument

T = TypeVar("T")

_STUCK_S = 5
_CLIENT_TIMEOUT_S = 5
_MAX_CLIENTS = 64  # the loop's `select` cannot take a descriptor over 1,023
# While a thread writes a page, the loop waits this long for the GIL. The default is 5 ms.
_SWITCH_INTERVAL_S = 0.0001


@contextlib.contextmanager
def serving(host: str, port: int, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    try:
        server = _Server(host, port, loop)
    except (OSError, UnicodeError) as error:
        raise SetupError(
            f"Cannot serve metrics on {host!r}, port {port}: "
            f"{getattr(error, 'strerror', None) or error}. Give each process a --metrics-port "
            "of its own, and a --metrics-host that is an address of this machine."
        ) from None
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    Instrument.is_served = True
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info("metrics and probes are on %s, port %d", host, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = _MAX_CLIENTS

    def __init__(self, host: str, port: int, loop: asyncio.AbstractEventLoop) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._loop = loop
        self._clients: set[object] = set()
        super().__init__((host, port), _Handler)

    def ask_loop(self, question: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._loop.call_soon_threadsafe(lambda: future.set_result(question()))
        return future.result(_STUCK_S)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._clients.add(request)
        return len(self._clients) <= _MAX_CLIENTS

    def close_request(self, request: Any) -> None:
        self._clients.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not (isinstance(sys.exception(), OSError) or self._loop.is_closed()):
            log.exception("the metrics endpoint met a bug")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _CLIENT_TIMEOUT_S

    def do_GET(self) -> None:
        try:
            status, body = self._page(self.path.partition("?")[0])
        except TimeoutError:
            status, body = 503, b"The event loop is stuck.\n"
        self.send_response(status)
        self.send_header("Content-Type", exposition.CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _page(self, path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, self.server.ask_loop(exposition.Scrape).text()
        if path == "/healthz":
            return self.server.ask_loop(lambda: (200, b"ok\n"))
        if path == "/readyz":
            roles = self.server.ask_loop(metrics.READY.read)
            lines = [f"{role}: {'ready' if it else 'not ready'}\n" for (role,), it in roles.items()]
            status = 200 if roles and all(roles.values()) else 503
            return status, ("".join(lines) or "starting\n").encode()
        return 404, b"There is /metrics, /healthz and /readyz.\n"

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each probe would drown the log."""
