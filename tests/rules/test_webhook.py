"""What the alert webhook takes for a delivery, against a web server on loopback."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dueline_services.alerts import webhook
from tests.support.waiting import wait_until


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, self.headers["User-Agent"], time.monotonic()))
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST


@pytest.fixture
def post(monkeypatch):
    monkeypatch.setattr(webhook, "_TRIES", 1)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def post(*answers):
            """Post one alert for each answer, and return the requests that the server saw."""
            server.answers, server.seen = list(answers), []
            hook = webhook.Webhook(f"http://127.0.0.1:{server.server_port}/secret")
            for _ in answers:
                hook.post("trouble")
            wait_until(lambda: hook.is_idle)
            return server.seen

        yield post
        server.shutdown()


@pytest.mark.parametrize("status", [200, 204, 300, 301, 302, 303, 304, 307, 308, 404, 500])
def test_only_2xx_is_a_delivery(post, status, caplog):
    [(path, agent, _)] = post((status, {"Location": "/welcome"}))
    assert (path, agent) == ("/secret", "Dueline")
    assert (f"did not take an alert: status {status}" in caplog.text) == (status >= 300)
    assert "secret" not in caplog.text


def test_nothing_is_posted_until_retry_after_has_passed(post):
    (*_, first), (*_, second) = post((429, {"Retry-After": "1"}), (200, {}))
    assert second - first >= 1


@pytest.mark.parametrize(
    ("header", "wait_s"),
    [
        ("120", 120),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 50),
        ("9" * 400, 3600),
        *((unreadable, 0) for unreadable in ("", "soon", "-5", "nan")),
    ],
    ids=lambda value: str(value)[:10],
)
def test_retry_after_is_seconds_or_a_date(header, wait_s):
    assert webhook.retry_after_s(header, now=10) == wait_s
