"""The pages and their buttons, over plain HTTP: none of it needs a script."""

import re
import time
import uuid
from urllib.parse import urlsplit

import httpx
import pytest

from dueline._base.sockets import plain_cause
from dueline_services.console.formatting import url, without_passwords
from tests.console.driving import HOSTILE, PAGES, Console, action, link, words
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.mark.parametrize("path", PAGES)
def test_a_page_escapes_text_and_hides_passwords(console, path):
    page = console.get(path)
    assert PAGES[path] in words(page)
    assert "<img src=x" not in page.text
    assert "hunter2" not in page.text + console.get("/api/schedule?id=renew-1").text
    assert not re.search(r'(src|href|action)="(?!/[^/]|/")', page.text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("amqp://u:p@ss@host:5672/", "amqp://u:***@host:5672/"),
        ("cut at https://shop:hunt", "cut at https://shop:***"),
        ("host=db password=secret user=u", "host=db password=*** user=u"),
        ("postgresql://u:a/b'c@host/db", "postgresql://u:***@host/db"),
        ("smtp://me@shop.example:secret@host", "smtp://me@shop.example:***@host"),
        ("cut at https://shop:$ecr", "cut at https://shop:***"),
        ("password='a b' PGPASSWORD=c", "password='***' PGPASSWORD=***"),
        (r'{"db_password": "a\"b", "user": "u"}', '{"db_password": "***", "user": "u"}'),
        (r'"{\"password\":\"a\"}"', r'"{\"password\":\"***\"}"'),
        ("{'password': 'cut sho", "{'password': '***'"),
        ("http://host:80/@me /act?id=password&back=1", None),
        ('["http://host:80","a@b","http://[::1]:80"]', None),
    ],
)
def test_what_counts_as_a_password(text, shown):
    assert without_passwords(text) == (shown or text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Transport indicated EOF", "the other end closed the connection"),
        (
            "ConnectionResetError(104, 'Connection reset by peer')",
            "the other end closed the connection",
        ),
        (
            'connection to server at "db" (::1), port 5 failed: Connection refused',
            "db:5 (nothing is listening there)",
        ),
        ("[Errno -2] Name or service not known", "its host name was not found"),
        ("FATAL: the database system is starting up", None),
    ],
)
def test_a_failed_connection_is_put_in_plain_words(text, shown):
    assert plain_cause(text) == (shown or text)


FAILING = {"activity": "renew_subscription", "queue": "billing", "payload": {"card": "expired"}}
LATER = {"activity": "build_report", "delay": "1d"}


@pytest.mark.parametrize(
    ("commands", "said"),
    [
        ([{"op": "start", "workflow": "unheard"}], "no runner has registered"),
        ([{"op": "start", "workflow": "order", "delay": "1d"}], "Path"),
        ([{"op": "start", "workflow": "order", "delay": "1d"}, {"op": "cancel"}], "cancelled"),
        ([FAILING | {"retry": {"backoff": "1h"}}], "Next attempt"),
        ([FAILING | {"retry": 1, "repeat": {"every": "100ms", "times": 2}}], "Retry this run"),
        ([FAILING | {"repeat": {"every": "100ms", "times": 3}}], "Skipped ticks"),
        ([{"activity": "build_report", "at": 1_000_000_000, "expires": 1}], "missed"),
        ([LATER | {"repeat": {"every": "1 month"}}, {"op": "pause"}], "is paused"),
        ([LATER | {"headers": {"trace": "t-1"}, "key": "k"}, {"op": "cancel"}], "It never ran"),
        ([{"activity": "export", "queue": "exports"}], "has no runner"),
    ],
)
def test_a_schedule_in_any_state_has_a_page(shop, console, commands, said):
    id = f"state-{uuid.uuid4()}"
    shop.client.schedule_many([command | {"id": id} for command in commands], wait=True)
    wait_until(lambda: said in console.read("/schedule", id=id), what=said)
    assert id in console.read("/schedules", id=id)
    shop.client.cancel(id)


def test_an_id_that_was_rejected_shows_why(console):
    page = console.get("/schedule?id=typo")
    assert page.status_code == 404
    assert "Did you mean <code>delay</code>" in page.text


def test_a_mistake_in_a_search_keeps_the_form(console):
    page = console.get("/schedules?tag=kept&due_from=soon")
    assert page.status_code == 422
    assert 'value="kept"' in page.text
    assert "<code>due_from</code>" in page.text


def test_the_buttons_of_one_schedule(shop, console):
    id = "../a/\n.."
    shop.client.schedule("build_report", id=id, delay="1d", wait=True)

    def press(op, **form):
        return console.press(f"/act/{op}", form, id=id, back=url("/schedule", id=id))

    assert "Paused: ../a/" in press("pause")
    assert "Paused:" not in console.read("/schedule", id=id)
    assert shop.show(id)["state"] == "paused"
    assert "Resumed" in press("resume")
    assert "Give either" in press("reschedule")
    refused = press("reschedule", delay="soon")
    assert "delay is" in refused
    assert "Command 0" not in refused
    assert "Rescheduled" in press("reschedule", at="2099-01-05 09:00")
    assert shop.show(id)["due_at"] == "2099-01-05T09:00:00Z"
    assert "Triggered" in press("trigger")
    shop.wait_for_state(id, "succeeded")
    assert "Nothing was done" in press("cancel")


def test_a_queue_is_released_from_the_page_that_blames_it(shop, console):
    console.press("/act/pause_queue", queue="mail")
    console.press("/act/limit_queue", {"rate": "50/s"}, queue="mail")
    assert "mail paused 50/s" in console.read("/")
    shop.client.schedule("send_reminder", id="held", queue="mail", wait=True)
    wait_until(lambda: "its queue mail, which is paused" in console.read("/schedule", id="held"))
    resume = link(console.get("/schedule?id=held"), r'action="(/act/resume_queue[^"]*)"')
    assert console.post(resume).headers["location"] == "/schedule?id=held"
    shop.wait_for_state("held", "succeeded")
    console.press("/act/limit_queue", {"rate": ""}, queue="mail")
    assert "mail 50/s" not in console.read("/")


def test_signalling_a_task_marks_its_path(shop, console):
    shop.client.start("order", "visa", id="signalled", wait=True)
    assert "not JSON" in console.press(
        "/act/signal", {"name": "packed", "payload": "{"}, id="signalled"
    )
    assert "Signalled" in console.press(
        "/act/signal", {"name": "packed", "payload": '"DHL"'}, id="signalled"
    )
    shop.wait_for_state("signalled", "succeeded")
    page = console.get("/schedule?id=signalled").text
    taken = re.findall(r'class="arrow taken">.*?<title>(.*?):', page, re.DOTALL)
    assert taken == ["placed to paid", "paid to shipped"]


def test_a_bulk_action_does_what_it_counted(shop, console):
    later = {"activity": "a", "delay": "9d", "tags": ["bulk"]}
    shop.client.schedule_many([later] * 1100, wait=True)
    for delay, said in (("soon", "Nothing was changed"), ("10d", "1,100 rescheduled")):
        moving = action(console.get("/bulk?op=reschedule&tag=bulk&delay=10d"), "/bulk")
        assert said in console.submit(moving, delay=delay)

    asking = console.get("/bulk?op=cancel&tag=bulk")
    assert "Cancel 1,100 schedules?" in words(asking)
    shop.client.schedule_many([later | {"id": "latecomer"}], wait=True)
    assert "1,100 cancelled" in console.submit(action(asking, "/bulk"))
    assert shop.show("latecomer")["state"] == "scheduled"
    assert console.post("/bulk?op=cancel&mark=999999&count=1&tags=bulk").status_code == 422


def test_a_bulk_action_stops_at_the_confirmed_count(shop, console):
    ids = ["grown-1", "grown-2", "grown-3"]
    shop.client.schedule_many([LATER | {"id": id} for id in ids], wait=True)
    shop.client.pause("grown-1")
    asking = console.get("/bulk?op=cancel&prefix=grown-&state=paused")
    assert "Cancel 1 schedule?" in words(asking)
    shop.client.pause("grown-2")
    shop.client.pause("grown-3")
    report = console.submit(action(asking, "/bulk"))
    assert "1 cancelled More match now than the 1 that you confirmed" in report
    assert [shop.show(id)["state"] for id in ids] == ["cancelled", "paused", "paused"]


def test_a_run_behind_its_key_links_to_the_one_ahead(shop, console):
    ahead = FAILING | {"id": "ahead `1`", "key": "stuck", "retry": {"backoff": "1h"}}
    behind = {"activity": "build_report", "id": "behind", "key": "stuck"}
    shop.client.schedule_many([ahead, behind], wait=True)
    wait_until(lambda: "Open the one ahead" in console.read("/schedule", id="behind"))
    address = link(console.get("/schedule?id=behind"), r'href="([^"]*)">Open the one ahead')
    assert address == url("/schedule", id=ahead["id"])
    console.press("/act/cancel", id=ahead["id"])
    shop.wait_for_state("behind", "succeeded")


def test_retrying_all_failures(shop, console):
    shop.client.schedule(
        "renew_subscription", {"card": "expired"}, id="again", queue="billing", retry=1
    )
    shop.wait_for_state("again", "failed")
    asking = console.get("/bulk?op=retry&prefix=again")
    assert "Retry 1 failed run?" in words(asking)
    assert "1 retried" in console.submit(action(asking, "/bulk"))
    wait_until(lambda: "Attempt 2 failed" in console.read("/schedule", id="again"))


def test_it_is_silent_unwatched_and_outlives_either_server(shop):
    def readiness():
        return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).status_code

    def everything():
        responses = [console.get(path) for path in (*PAGES, "/api/overview", "/api/schedules")]
        assert {it.status_code for it in responses} <= {200, 503}
        return "".join(it.text for it in responses)

    with Proxy(shop.settings.database_url) as ledger, Proxy(shop.settings.amqp_urls[0]) as broker:
        urls = {"DUELINE_DATABASE_URL": ledger.url, "DUELINE_AMQP_URL": broker.url}
        with Console(shop, "--metrics-port", "0", **urls) as console:
            port = re.search(r"probes are on .* port (\d+)", console.role.log)[1]
            shown, sent = everything(), ledger.bytes_to_server
            time.sleep(2.5)
            assert readiness() == 200
            assert ledger.bytes_to_server == sent

            ledger.black_hole()
            assert "PostgreSQL is down" in console.read("/schedules")
            assert str(shop.serve.pid) in console.read("/cluster")
            assert console.get("/api/schedule?id=report").status_code == 503
            assert console.post("/api/commands", json={"op": "get", "id": "report"}).is_success
            shown += everything()
            assert readiness() == 503
            ledger.heal()
            wait_until(lambda: readiness() == 200)

            broker.__exit__()
            wait_until(lambda: readiness() == 503)
            page = console.read("/schedule", id=HOSTILE)
            assert "RabbitMQ is down" in page
            assert "Payload" in page
            shown += everything()
            console.role.stop()
    assert not re.search("Connection refused|Errno|EOF|reset by peer", shown)
    for address in urls.values():
        assert f":{urlsplit(address).password}@" not in shown + console.role.log
