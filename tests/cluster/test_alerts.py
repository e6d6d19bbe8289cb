"""Alerts reach the log and a webhook, grouped, and harm nothing."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cluster import APP
from tests.support.load import Load
from tests.support.waiting import wait_until


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/secret-path"
        self.posts = []
        self.may_answer = threading.Event()
        self.may_answer.set()

    def about(self, words):
        return [post["text"] for post in self.posts if words in post["text"]]

    def wait_for(self, words):
        return wait_until(lambda: self.about(words), what=lambda: f"{words}: {self.posts}")[0]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.may_answer.wait(60)
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_trouble_with_nodes_is_told_once_however_many_recorders_see_it(cluster, webhook):
    settings = {
        "DUELINE_ALERT_WEBHOOK": webhook.url,
        "DUELINE_ALERT_SHARDS": "10",
        "DUELINE_ALERT_UNOWNED": "4s",
        "DUELINE_ALERT_INTERVAL": "1s",
    }
    cluster.start("recorder").wait_ready()  # for the nodes' start, when shares are uneven
    first, second = nodes = [cluster.start("node", **settings) for _ in range(2)]
    cluster.wait_for_fair_shares(nodes)
    cluster.roles[0].stop()
    recorders = [cluster.start("recorder", **settings) for _ in range(2)]
    for recorder in recorders:
        recorder.wait_ready()
    time.sleep(4)  # until they have heard the nodes, and no longer count on the first recorder

    first.kill()
    assert f"-{first.pid}-" in webhook.wait_for("1 node(s) lost")
    assert f"-{second.pid}-" in webhook.wait_for("holds 16 shards, over 10")
    second.stop()
    webhook.wait_for("16 shard(s) have no owner")

    assert len(webhook.about("lost")) == 1
    logs = "".join(recorder.log for recorder in recorders)
    assert "ALERT 1 node(s) lost" in logs
    assert "secret-path" not in logs


def test_late_failed_and_missed_runs_are_grouped_and_users_text_stays_text(cluster, webhook):
    client = cluster.up(None, DUELINE_ALERT_WEBHOOK=webhook.url, DUELINE_ALERT_LATE="1s").client
    hostile = "<!channel> @here <http://a|b> &\n"
    client.schedule("quick", id="waited")
    client.schedule("quick", id=hostile, at=time.time() - 60, expires="1s")
    client.schedule_many([{"activity": "flaky", "payload": 1, "retry": 1}] * 50)

    assert "'default'" in webhook.wait_for("no runner")
    missed = webhook.wait_for("1 run(s) missed")
    assert "&lt;!channel&gt;" in missed
    assert not any(live in missed for live in ("<", "@here", "\n"))
    cluster.start("runner", APP)
    assert "RuntimeError: attempt 1 failed" in webhook.wait_for("run(s) failed")
    webhook.wait_for("run(s) started late")

    client.schedule_many([{"activity": "flaky", "payload": 1, "retry": 1}] * 50)
    cluster.wait_for_counts(succeeded=1, missed=1, failed=100)
    assert len(webhook.about("run(s) failed")) == 1
    cluster.serve.stop()  # what was held back goes out now
    assert sum(int(text.split()[2]) for text in webhook.about("run(s) failed")) == 100


def test_a_webhook_that_hangs_delays_no_run_and_no_stop(cluster, webhook):
    webhook.may_answer.clear()
    cluster.up(DUELINE_ALERT_WEBHOOK=webhook.url).client.schedule("flaky", 1, retry=1)
    webhook.wait_for("failed")

    with Load(cluster) as load:
        pass

    assert load.tally().assert_exactly_once().latest < 2
    began = time.monotonic()
    cluster.serve.stop()
    assert time.monotonic() - began < 8
