"""The figures and messages on the operations and troubleshooting pages are the real ones."""

import contextlib
import re
from collections import Counter

from tests.support.cluster import APP, ROOT, Cluster
from tests.support.docs import read


def test_each_role_holds_the_connections_on_the_page(secured, tmp_path):
    rows = re.findall(r"^\| (\w+) \| (\d) \| (\d) \|", read("docs/operations.md"), re.MULTILINE)
    with contextlib.closing(Cluster(secured.amqp_url, secured.database_url, tmp_path)) as cluster:
        cluster.migrate().up(APP).client.schedule("quick", id="one", wait=True)
        cluster.wait_for_state("one", "succeeded")
        listed = secured.rabbitmq.ctl("list_connections", "client_properties")
        named = secured.sql("select application_name from pg_stat_activity")
    broker = Counter(re.findall(r'"connection_name","dueline (\w+)', listed))
    ledger = Counter(re.findall(r"'dueline (\w+)", str(named)))
    assert {role: (int(amqp), int(sql)) for role, amqp, sql in rows} == {
        role: (broker[role], ledger[role]) for role in broker | ledger
    }


def test_the_messages_to_look_for_are_in_the_source():
    files = [path for top in ("shared", "services") for path in (ROOT / top).rglob("*.py")]
    source = "".join(path.read_text() for path in files)
    messages = re.findall(r'"([^"]+)"', read("docs/troubleshooting.md"))
    assert messages
    assert [message for message in messages if message not in source] == []
