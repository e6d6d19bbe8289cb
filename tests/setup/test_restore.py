"""The backup and restore on the operations page, with real pg_dump and pg_restore."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.docs import read
from tests.support.waiting import wait_until

APP = "tests.apps.operated:app"


class Site:
    """A cluster, and an operator who follows the page."""

    def __init__(self, secured, cluster):
        self.cluster, self.client = cluster, cluster.client
        self._programs = [str(Path(sys.executable).parent), str(secured.prefix / "bin")]

    def follow(self, word):
        """Run the page's block of shell that holds `word`."""
        blocks = re.findall(r"```sh\n(.*?)```", read("docs/operations.md"), re.DOTALL)
        [script] = [block for block in blocks if word in block]
        script = re.sub(r"(schema=|exists )dueline", rf"\g<1>{self.cluster.namespace}", script)
        path = os.pathsep.join([*self._programs, os.environ["PATH"]])
        result = subprocess.run(
            ["sh", "-ec", script],
            env=self.cluster.environment(PATH=path),
            cwd=self.cluster.folder,
            capture_output=True,
            text=True,
            timeout=90,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, *roles):
        started = [self.cluster.start(*role.split()) for role in roles]
        return [role.wait_ready() for role in started]

    def depth(self, queue):
        name = f"{self.cluster.namespace}.{queue}"
        return self.cluster.raw.channel.queue_declare(name, passive=True).method.message_count

    def run_ids(self, id):
        return [entry.run_id for entry in self.cluster.journal.entries(id)]

    def serial(self, id):
        return self.cluster.sql("select serial from {ns}.schedules where id = %s", id)[0][0]

    def wait_for_stage(self, stage):
        wait_until(lambda: (self.cluster.show("task") or {}).get("stage") == stage)


@pytest.fixture
def site(secured, tmp_path):
    with contextlib.closing(Cluster(secured.amqp_url, secured.database_url, tmp_path)) as cluster:
        cluster.queues.add("idle")
        yield Site(secured, cluster.migrate())


def live_through_a_backup(site):
    """Take a backup with work in every state, carry on, and stop. Return a serial used since."""
    cluster, client, gate = site.cluster, site.client, site.cluster.folder / "gate"
    recorder, node, runner = site.start("recorder", "node", f"runner {APP}")
    client.schedule("quick", id="done")
    client.schedule("gated", {"gate": str(gate)}, id="out", key="account")
    client.schedule("quick", id="behind", key="account")
    client.schedule("quick", id="queued", queue="idle")
    client.schedule("quick", id="pending", delay="1d")
    client.schedule("quick", id="unwanted", delay="1d")
    client.schedule("quick", id="series", every="500ms", misfire="all", overlap="allow")
    client.start("parcel", id="task")
    cluster.wait_for_state("done", "succeeded")
    cluster.wait_for_state("queued", "dispatched")
    cluster.wait_for_starts(1, "out")
    site.wait_for_stage("packed")
    recorder.stop()  # so that the backup holds an outbox row
    cluster.sql("""select {ns}.submit('{"id": "outbox", "activity": "quick"}')""")

    site.follow("pg_dump")
    backed_up_at = time.time()

    [recorder] = site.start("recorder")
    gate.touch()
    client.cancel("unwanted")
    client.signal("task", "go")
    for id in ("behind", "task", "outbox"):
        cluster.wait_for_state(id, "succeeded")
    wait_until(lambda: any(it.due > backed_up_at for it in cluster.journal.entries("series")))
    client.schedule("quick", id="forgotten", queue="idle", wait=True)
    cluster.wait_for_state("forgotten", "dispatched")
    serial = site.serial("forgotten")
    for role in (node, runner, recorder):
        role.stop()
    return serial


@pytest.mark.parametrize("broker", ["kept", "empty"])
def test_a_restore_finishes_all_that_the_backup_held(site, broker):
    cluster, client, kept = site.cluster, site.client, broker == "kept"
    stale_serial = live_through_a_backup(site)
    if not kept:
        cluster._remove_namespace()

    site.follow("pg_restore")

    site.start("recorder")
    assert cluster.show("forgotten") is None
    assert cluster.show("unwanted")["state"] == "scheduled"
    cluster.wait_for_state("outbox", "scheduled")
    # Serials come round again. Give the next schedule that of a run which RabbitMQ still holds.
    cluster.sql("select setval('{ns}.serials', %s, false)", stale_serial)
    client.schedule("quick", id="heir", delay="1d", wait=True)
    assert site.serial("heir") == stale_serial
    cluster.sql("select setval('{ns}.serials', %s)", stale_serial + 1000)
    site.start(f"runner {APP} --queue default --queue idle")
    if kept:
        cluster.wait_for_starts(1, "forgotten")
        cluster.wait_for_state("queued", "succeeded")
    wait_until(lambda: not any(map(site.depth, ("outcomes", "work.default", "work.idle"))))
    assert client.cancel("unwanted").outcome == "cancelled"
    assert client.signal("task", "go").outcome == "signalled"
    assert client.trigger("pending").outcome == "triggered"
    assert cluster.show("out")["state"] == "dispatched"

    site.follow("dueline recover")

    def ticks():
        return Counter(entry.due for entry in cluster.journal.entries("series"))

    last_tick = max(ticks())
    site.start("node")
    for id in ("out", "behind", "queued", "pending", "task", "outbox"):
        cluster.wait_for_state(id, "succeeded")
    wait_until(lambda: ticks()[last_tick] == 2 and max(ticks()) > last_tick)

    def repeats(id):
        return sorted(Counter(site.run_ids(id)).values())

    for id in ("done", "queued", "pending"):
        assert repeats(id) == [1], id
    assert repeats("out") == repeats("behind") == [2]
    assert repeats("forgotten") == ([1] if kept else [])
    assert repeats("outbox") == [1, 1]
    assert repeats("task") == [1, 2]
    assert len({it.run_id for it in cluster.journal.entries("series") if it.due == last_tick}) == 1
    assert [entry.stage for entry in cluster.journal.entries("task")] == ["new", "packed", "packed"]
    keyed = [entry.id for entry in cluster.journal.entries() if entry.id in ("out", "behind")]
    assert keyed == ["out", "behind"] * 2
    assert (site.run_ids("heir"), cluster.show("heir")["state"]) == ([], "scheduled")
    assert cluster.sql(
        "select has_function_privilege('public', '{ns}.submit(text)', 'execute')"
    ) == [(False,)]
