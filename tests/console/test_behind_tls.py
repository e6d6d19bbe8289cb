"""The login, in a real Chromium behind a proxy that does TLS."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from tests.console.driving import TOKEN, Console

pytestmark = pytest.mark.javascript

NAME = "ops.localhost"  # Chromium takes it for loopback, and the console for a stranger's name


@contextlib.contextmanager
def tls_proxy(upstream, *, keeps_host):
    """Yields its port. Unless told otherwise, nginx replaces `Host`, and Caddy keeps it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = [it for it in self.headers.items() if keeps_host or it[0].lower() != "host"]
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            request = httpx.Request(
                self.command, upstream + self.path, headers=headers, content=body
            )
            answer = transport.handle_request(request)
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.multi_items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

        do_POST = do_GET

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert(NAME).configure_cert(context)
    with (
        httpx.HTTPTransport() as transport,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy,
    ):
        proxy.socket = context.wrap_socket(proxy.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()


@pytest.fixture(scope="module")
def locked(shop):
    with Console(shop, "--allowed-host", NAME, DUELINE_CONSOLE_TOKEN=TOKEN) as console:
        yield console
        console.role.stop()


@pytest.mark.parametrize("keeps_host", [True, False])
def test_logging_in_acting_and_logging_out(browser, shop, locked, keeps_host):
    id = f"proxied-{keeps_host}"
    shop.client.schedule("build_report", id=id, delay="1d", wait=True)
    with (
        tls_proxy(locked.address, keeps_host=keeps_host) as port,
        browser.new_page(ignore_https_errors=True) as page,
    ):
        address = f"https://{NAME}:{port}/schedule?id={id}"
        page.goto(address)
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page).to_have_url(address)
        [session] = page.context.cookies()
        assert (session["secure"], session["httpOnly"]) == (True, True)

        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("status")).to_contain_text("Paused")
        page.get_by_role("link", name="API").click()
        expect(page.locator("#examples")).to_contain_text(f"https://{NAME}:{port}/api/commands")

        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        page.context.add_cookies([session])
        page.goto(address)
        expect(page.get_by_label("Token")).to_be_visible()
