"""Who is let in, and with what."""

import subprocess

import pytest

from dueline._base.limits import MESSAGE_BYTES
from dueline_services.console.access import SESSION_S, Access
from dueline_services.console.options import ConsoleOptions
from tests.console.driving import TOKEN, WITHOUT_THE_EXTRA, Console, words
from tests.support.proxy import Proxy

COMMAND = {"id": "uninvited", "activity": "build_report", "delay": "1d"}
BEARER = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def locked(shop):
    flags = "--read-only", "--allowed-host", "ops.example"
    with Console(shop, *flags, DUELINE_CONSOLE_TOKEN=TOKEN) as console:
        yield console
        console.role.stop()
    assert TOKEN not in console.role.log


def test_it_says_why_it_will_not_start(shop, console):
    exposed = shop.cli("console", "--host", "0.0.0.0", DUELINE_CONSOLE_TOKEN=" ")
    assert exposed.returncode == 2
    assert "DUELINE_CONSOLE_TOKEN" in exposed.stderr
    taken = shop.cli("console", "--port", str(console.port))
    assert taken.returncode == 1
    assert "--port" in taken.stderr
    lacking = subprocess.run(
        [*WITHOUT_THE_EXTRA, "console"],
        env=shop.environment(),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert lacking.returncode == 1
    assert "[console]" in lacking.stderr
    assert "Traceback" not in exposed.stderr + taken.stderr + lacking.stderr


@pytest.mark.parametrize("path", ["/", "/api/overview", "/static/console.css"])
def test_foreign_hosts(shop, console, path):
    for host in (
        "other.example",
        "localhost.other.example",
        "localhost@other.example",
        "192.0.2.1",
    ):
        response = console.get(path, headers={"host": host})
        assert response.status_code == 400
        assert shop.namespace not in response.text
    for host in ("LOCALHOST", "localhost:9000", "[::1]:9000"):
        assert console.get(path, headers={"host": host}).status_code == 200


def test_an_exposed_console_answers_to_addresses_but_not_to_unknown_names():
    options = ConsoleOptions("0.0.0.0", token=TOKEN)
    assert options.answers_to("192.0.2.1:8470")
    assert not options.answers_to("other.example:8470")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_another_site_changes_nothing(shop, console, headers):
    assert console.post("/api/commands", json=COMMAND, headers=headers).status_code == 403
    assert console.post("/act/cancel?id=report", headers=headers).status_code == 403
    assert shop.client.get("uninvited").outcome == "not_found"
    assert shop.show("report")["state"] == "scheduled"


def test_another_site_may_link_but_not_fetch(console):
    site = {"sec-fetch-site": "cross-site"}
    assert console.get("/", headers=site | {"sec-fetch-dest": "document"}).status_code == 200
    assert console.get("/", headers=site | {"sec-fetch-dest": "image"}).status_code == 403


def test_a_large_body_is_refused_with_or_without_its_length(console):
    body = b" " * (MESSAGE_BYTES + 1)
    for content in (body, iter([body[:100], body[100:]])):
        response = console.post("/api/commands", content=content)
        assert (response.status_code, response.json()["code"]) == (413, "too_large")


@pytest.mark.parametrize("path", ["/", "/nowhere", "/api/schedule", "/static/icon.svg"])
def test_every_response_has_the_policy(console, path):
    policy = console.get(path).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy


def test_the_api_needs_the_token(locked):
    for wrong in (b"", b"Bearer", b"Bearer \xff", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
        for path in ("/api/overview", "/api/openapi.json"):
            assert locked.get(path, headers={"authorization": wrong}).status_code == 401
    assert locked.post("/api/commands", json=COMMAND).status_code == 401
    assert locked.get("/static/%2e%2e/options.py").status_code == 404
    assert locked.get("/api/overview", headers=BEARER | {"host": "ops.example"}).status_code == 200


def test_logging_in_and_out(locked):
    door = locked.get("/schedule?id=report").headers["location"]
    assert locked.post(door, data={"token": "wrong"}).status_code == 401
    assert locked.post(door, data={"token": "x" * 10_000}).status_code == 413
    entered = locked.post(door, data={"token": TOKEN}, follow_redirects=True)
    assert "Europe/Berlin" in words(entered)
    cookie = entered.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    locked.post("/logout")
    assert locked.get("/").status_code == 303


def test_a_logout_ends_that_session_on_every_console(shop, locked):
    def log_in():
        cookie = locked.post("/login", data={"token": TOKEN}).headers["set-cookie"]
        locked.cookies.clear()
        return {"cookie": cookie.partition(";")[0]}

    ended, other = log_in(), log_in()
    locked.post("/logout", headers=ended)
    with (
        Proxy(shop.settings.database_url) as ledger,
        Console(
            shop, DUELINE_CONSOLE_TOKEN=TOKEN, DUELINE_DATABASE_URL=ledger.url
        ) as started_later,
    ):
        for console in (locked, started_later):
            assert console.get("/api/cluster", headers=ended).status_code == 401
            assert console.get("/api/cluster", headers=other).status_code == 200

        ledger.__exit__()
        assert started_later.get("/cluster", headers=other).status_code == 200
        left = started_later.post("/logout", headers=other, follow_redirects=True)
        assert "PostgreSQL did not record it" in words(left)
        assert started_later.get("/api/cluster", headers=other).status_code == 401
        started_later.role.stop()


@pytest.mark.parametrize("back", ["//other.example", "/\\other.example", "https://other.example"])
def test_a_login_behind_a_proxy_stays_on_the_console(locked, back):
    proxied = {"origin": "https://ops.example"}
    response = locked.post("/login", params={"back": back}, data={"token": TOKEN}, headers=proxied)
    locked.cookies.clear()
    assert response.headers["location"] == "/"
    assert "Secure" in response.headers["set-cookie"]


def test_a_session_ends_with_its_time_or_its_token():
    access = Access(TOKEN, "dueline")
    session = access.new_session(1000)
    assert access.is_session(session, 1001)
    assert not access.is_session(session, 1001 + SESSION_S)
    assert not access.is_session("9" + session, 1001)
    assert not Access("another", "dueline").is_session(session, 1001)


def test_read_only(shop, locked):
    for path in ("/api/commands", "/act/cancel?id=report", "/bulk?op=cancel&mark=999999"):
        assert locked.post(path, json=COMMAND, headers=BEARER).status_code == 403
    for path in ("/", "/schedules", "/schedule?id=report", "/schedule?id=order-1"):
        page = locked.get(path, headers=BEARER)
        assert "read-only" in words(page)
        assert "/act/" not in page.text
        assert "/bulk" not in page.text
    assert shop.client.get("report").schedule["state"] == "scheduled"
