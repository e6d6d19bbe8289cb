"""The spool: commands wait in a file while no broker answers."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from dueline import AsyncClient, Client, NotSent, SetupError
from dueline.client import spool
from tests.cluster.test_client import python, unique
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "commands.spool"


@pytest.fixture
def proxy(running):
    with Proxy(running.settings.amqp_urls[0]) as proxy:
        proxy.black_hole()
        yield proxy


@pytest.fixture
def spooling(running, proxy, path):
    def make(deadline="100ms", url=proxy.url, kind=Client):
        return kind(url, namespace=running.namespace, deadline=deadline, spool=path)

    return make


def waiting(path):
    return [json.loads(text) for text in spool.commands(path)]


def test_only_the_first_call_waits_and_the_spool_empties_itself_in_order(
    running, proxy, spooling, path
):
    id = unique()
    with spooling("2s") as client:
        assert client.schedule("quick", id=id, delay="1h").outcome == "spooled"
        started = time.monotonic()
        for n in range(10):
            client.schedule("quick", n, id=id, delay="1h", if_exists="replace")
        assert time.monotonic() - started < 10
        assert client.cancel(id).outcome == "spooled"
        assert (len(waiting(path)), path.stat().st_mode & 0o777) == (12, 0o600)
        proxy.heal()
        assert running.wait_for_state(id, "cancelled")["payload"] == 9
        wait_until(lambda: not waiting(path))
        assert client.cancel(id, wait=False).outcome == "accepted"


def test_a_new_client_sends_what_waits_before_its_own_command(running, spooling):
    async def spool_one():
        async with spooling(kind=AsyncClient) as client:
            return await client.schedule("quick", delay="1h")

    receipt = asyncio.run(spool_one())
    assert receipt.outcome == "spooled"
    with spooling("30s", running.amqp_url) as client:
        assert client.cancel(receipt.id).outcome == "cancelled"


def test_no_replay_applies_anything_twice(running, proxy, spooling, path):
    proxy.heal()
    with spooling("2s") as client:
        wait_until(lambda: client.cancel("nothing", wait=False).outcome == "accepted")
        proxy.swallow_replies = True
        receipt = client.schedule("quick")
        assert receipt.outcome == "spooled"
        running.wait_for_state(receipt.id, "succeeded")  # it was accepted after all
        later = client.schedule_many([{"activity": "quick"}] * 2)
    copy, steps = path.read_bytes(), []
    assert spool.replay(running.client, path, steps.append) == 3
    assert (steps, spool.is_spool(path), spool.replay(running.client, path)) == ([1, 2], True, 0)
    for each in later:
        running.wait_for_state(each.id, "succeeded")
    path.write_bytes(copy)
    assert spool.replay(running.client, path) == 3
    for each in (receipt, *later):
        view = running.client.get(each.id).schedule
        assert (view["state"], view["earlier_runs"]) == ("succeeded", [])


def test_a_replay_that_stops_goes_on_from_there(running, spooling, path):
    with spooling() as client:
        ids = [client.schedule("quick", delay="1h").id for _ in range(4)]
    steps = iter(range(2))
    with pytest.raises(StopIteration):
        spool.replay(running.client, path, lambda _: next(steps))
    assert [command["id"] for command in waiting(path)] == ids[2:]
    with spooling() as client, pytest.raises(NotSent):
        spool.replay(client, path)
    assert running.cli("import", str(path)).stdout.startswith("2 commands")
    assert running.client.get(ids[-1]).schedule["state"] == "scheduled"


def test_threads_and_processes_write_while_others_replay(running, proxy, path):
    tag = unique()
    source = f"""
        import logging
        from concurrent.futures import ThreadPoolExecutor
        from dueline import Client

        logging.disable()
        client = Client({proxy.url!r}, deadline="100ms", spool={str(path)!r})

        def write(_):
            return client.schedule("quick", "x" * 9000, delay="1h", tags=[{tag!r}]).outcome

        with ThreadPoolExecutor(4) as pool:
            print(*set(pool.map(write, range(40))))
        """

    def replay(writers):
        while not all(writer.done() for writer in writers):
            spool.replay(running.client, path)
            time.sleep(0.02)

    with ThreadPoolExecutor(5) as pool:
        writers = [pool.submit(python, running, source) for _ in range(3)]
        for replayer in [pool.submit(replay, writers) for _ in range(2)]:
            replayer.result()
    assert [writer.result() for writer in writers] == ["spooled\n"] * 3
    spool.replay(running.client, path)
    assert running.client.cancel(tag=tag).count == 120


@pytest.mark.parametrize(
    ("length", "kept"), [(0, ""), (10, ""), (-1, "ab"), (-2, "a"), (-70_000, "a")]
)
def test_a_torn_end_harms_no_other_line(spooling, path, length, kept):
    with spooling() as client:
        client.schedule("quick", id="a")
        client.schedule("quick", "x" * 200_000, id="b")
    path.write_bytes(path.read_bytes()[:length])
    assert "".join(command["id"] for command in waiting(path)) == kept
    with spooling() as client:
        client.schedule("quick", id="c")
    assert "".join(command["id"] for command in waiting(path)) == kept + "c"


def test_a_damaged_line_is_set_aside(running, spooling, path, caplog):
    with spooling() as client:
        for _ in range(3):
            client.schedule("quick", delay="1h")
    lines = path.read_bytes().splitlines(keepends=True)
    lines[2] = b"\0\xff" + lines[2]
    path.write_bytes(b"".join(lines) + b'{"torn')
    assert spool.replay(running.client, path) == 2
    assert path.with_suffix(".spool.damaged").read_bytes() == lines[2]
    assert "commands.spool.damaged" in caplog.text


def test_a_full_disk_is_not_sent_and_leaves_the_spool_whole(running, proxy, path):
    output = python(
        running,
        f"""
        import logging, resource
        from dueline import Client, NotSent

        logging.disable()
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        client = Client({proxy.url!r}, deadline="100ms", spool={str(path)!r})
        for size in (1, 9000, 2):
            try:
                client.schedule("quick", "x" * size)
            except NotSent as error:
                print(error)
        """,
    )
    assert "The spool failed too" in output
    assert [command["payload"] for command in waiting(path)] == ["x", "xx"]


def test_a_question_a_guard_and_a_refused_login_are_not_spooled(running, spooling, path):
    with spooling() as client:
        with pytest.raises(NotSent):
            client.get("nothing")
        with pytest.raises(NotSent), client.guard("quick"):
            pytest.fail("The block ran unguarded.")
    address = urlsplit(running.settings.amqp_urls[0]).netloc.rpartition("@")[2]
    with (
        spooling("30s", f"amqp://nobody:wrong@{address}/") as client,
        pytest.raises(NotSent, match="password"),
    ):
        client.schedule("quick")
    assert not path.exists()


def test_a_refusal_is_raised_even_with_commands_in_the_spool(bare_cluster, proxy, path):
    options = {"namespace": bare_cluster.namespace, "spool": path}
    with Client(proxy.url, deadline="100ms", **options) as client:
        client.schedule("quick")
    with (
        Client(bare_cluster.amqp_url, deadline="3s", **options) as client,
        pytest.raises(NotSent, match="dueline migrate"),
    ):
        client.schedule("quick")
    assert len(waiting(path)) == 1


def test_an_unusable_spool_is_refused_at_once_and_left_alone(running, spooling, path):
    with spooling() as client:
        client.schedule("quick")
    other = path.with_name("notes.txt")
    other.write_text("mine")
    for bad, cause in (
        (path, "not for the namespace `other`"),
        (other, "not a spool"),
        (path.parent, "cannot be used"),
        (path.parent / "missing/spool", "Create its folder"),
    ):
        with pytest.raises(SetupError, match=cause):
            Client(running.amqp_url, namespace="other", spool=bad)
    assert (len(waiting(path)), other.read_text(), spool.is_spool(other)) == (1, "mine", False)
