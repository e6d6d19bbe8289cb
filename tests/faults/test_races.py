"""Answers stay true when commands race their due times."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import sleep_until


def test_every_cancelled_never_ran_and_every_too_late_ran(cluster, crew):
    client, chance, first = crew(cluster).client, random.Random(1), time.time() + 2
    dues = {str(n): first + n / 125 for n in range(1000)}
    client.schedule_many(
        ({"id": id, "at": at, "activity": "quick"} for id, at in dues.items()), wait=True
    )

    def cancel(id, lead):
        sleep_until(dues[id] - lead)
        return client.cancel(id).outcome

    with ThreadPoolExecutor(32) as pool:
        leads = [chance.uniform(-0.01, 0.12) for _ in dues]
        answers = dict(zip(dues, pool.map(cancel, dues, leads), strict=True))

    counts = Counter(answers.values())
    print(counts)
    assert min(counts["cancelled"], counts["too_late"]) >= 50, "they did not race"
    cluster.wait_for_counts(cancelled=counts["cancelled"], succeeded=counts["too_late"])
    ran = Counter(start.id for start in cluster.journal.entries())
    assert ran == Counter(id for id, outcome in answers.items() if outcome == "too_late")
