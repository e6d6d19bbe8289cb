"""Tasks move once, whatever dies and whatever races."""

import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import sleep_until

APP = "tests.apps.flows:app"


def test_tasks_move_once_while_a_node_a_recorder_and_a_runner_are_killed(cluster, crew):
    runners = [cluster.start("runner", APP) for _ in range(2)]
    client, ids = crew(cluster, recorders=2, runners=0).client, range(1000)
    client.schedule_many(
        [
            {"op": "start", "workflow": "line", "id": str(n), "delay": n / 250}
            | {"payload": {"n": n, "path": ""}}
            for n in ids
        ]
    )
    signals = [{"op": "signal", "id": str(n), "name": "go"} for n in ids]
    cluster.wait_for_starts(300)
    cluster.nodes[0].kill()
    client.schedule_many(signals)
    cluster.wait_for_starts(900)
    next(each for each in cluster.recorders if "is active" in each.log).kill()
    client.schedule_many(signals)
    cluster.wait_for_starts(1800)
    runners[0].kill()
    cluster.wait_for_counts(succeeded=1000, timeout=120)

    tasks = cluster.sql(
        """
        select id::int, convert_from(payload, 'utf8')::json->>'path',
               array(select target from {ns}.steps where serial = h.serial order by number)
        from {ns}.history h where kind = 'task' order by 1
        """
    )
    assert tasks == [(n, "abcd", [*"abcd", ("even", "odd")[n % 2]]) for n in ids]
    run_ids = defaultdict(set)
    for start in cluster.journal.entries():
        run_ids[start.id, start.stage].add(start.run_id)
    assert Counter(map(len, run_ids.values())) == {1: 4000}


def test_a_signal_racing_its_timeout_takes_exactly_one_edge(cluster):
    client, chance, first = cluster.up(APP).client, random.Random(1), time.time() + 1
    starts = {str(n): first + n / 50 for n in range(300)}
    client.schedule_many(
        [{"op": "start", "workflow": "race", "id": id, "at": at} for id, at in starts.items()],
        wait=True,
    )
    deadlines = dict(cluster.sql("select id, due_us / 1e6::float from {ns}.schedules"))

    def signal(id, lead):
        sleep_until(deadlines[id] - lead)
        return client.signal(id, "go").outcome

    with ThreadPoolExecutor(32) as pool:
        leads = [chance.uniform(-0.05, 0.2) for _ in starts]
        answers = dict(zip(starts, pool.map(signal, starts, leads), strict=True))

    counts = Counter(answers.values())
    assert min(counts["signalled"], counts["too_late"]) >= 15, f"they did not race: {counts}"
    cluster.wait_for_counts(succeeded=len(starts))
    won = {id: outcome == "signalled" for id, outcome in answers.items()}
    assert sorted((it.id, it.signalled) for it in cluster.journal.entries()) == sorted(won.items())
    ends = "select id, stage = 'signalled' from {ns}.history join {ns}.tasks using (serial)"
    assert dict(cluster.sql(ends)) == won
