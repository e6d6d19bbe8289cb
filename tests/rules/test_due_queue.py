"""The queue in memory misses nothing, whatever the order in which it hears of things."""

import random

import pytest

from dueline._protocol.messages import NEVER
from dueline_services.node.due_queue import DueQueue


def load(queue, timers):
    request = queue.begin_page()
    queue.finish_page(request, page_of(timers, request))


def page_of(timers, request):
    return sorted(timer for timer in timers if timer[:2] > request.after)[: request.limit]


def test_a_change_that_arrives_while_a_page_is_read_is_kept():
    queue = DueQueue(cap=4)
    request = queue.begin_page()
    snapshot = page_of([(100, 1, 1), (200, 2, 1), (300, 3, 1), (400, 4, 1), (500, 5, 1)], request)

    queue.offer([(50, 3, 2)])  # moved sooner
    queue.offer([(150, 9, 1)])  # new
    queue.finish_page(request, snapshot)

    assert queue.pop_due(1000, 10) == [3, 1, 9, 2]
    assert queue.begin_page().after < (400, 4)


def test_a_hint_that_comes_out_of_order_does_not_undo_a_newer_one():
    queue = DueQueue(cap=10)
    load(queue, [])

    queue.offer([(100, 1, 3)])
    queue.offer([(900, 1, 2)])
    queue.offer([(NEVER, 1, 1)])

    assert (len(queue), queue.next_wake_us) == (1, 100)


def test_a_page_read_before_a_rewind_is_dropped():
    queue = DueQueue(cap=10)
    stale = queue.begin_page()
    queue.rewind()
    queue.finish_page(stale, [])

    assert queue.wants_page


@pytest.mark.parametrize("seed", range(200))
def test_no_timer_is_missed_and_the_cap_holds(seed):
    chance = random.Random(seed)
    cap = chance.choice([1, 2, 5, 20])
    queue, ledger, in_transit, reading = DueQueue(cap), {}, [], None

    def timers():
        return [(wake, serial, v) for serial, (v, wake) in ledger.items() if wake != NEVER]

    def claim(now):
        for serial in queue.pop_due(now, chance.randint(1, 5)):
            version, wake = ledger[serial]
            if wake <= now:
                ledger[serial] = version + 1, NEVER
            else:
                queue.offer([(wake, serial, version)])

    for now in range(300):
        match chance.randrange(6):
            case 0 | 1:
                serial = chance.randint(1, 40)
                wake = chance.choice([NEVER, now, now + chance.randrange(100), 150])
                ledger[serial] = ledger.get(serial, (0,))[0] + 1, wake
                in_transit += [(wake, serial, ledger[serial][0])] * chance.randint(1, 2)
            case 2 if in_transit:
                queue.offer([in_transit.pop(chance.randrange(len(in_transit)))])
            case 3 if reading:
                queue.finish_page(*reading)
                reading = None
            case 3 if queue.wants_page:
                request = queue.begin_page()
                reading = request, page_of(timers(), request)
            case 4:
                claim(now)
            case 5 if chance.random() < 0.05:
                queue.rewind()
        assert len(queue) <= cap

    if reading:
        queue.finish_page(*reading)
    queue.offer(in_transit)
    for now in range(300, 402):
        while queue.wants_page or (len(queue) and queue.next_wake_us <= now):
            if queue.wants_page:
                load(queue, timers())
            claim(now)
        assert not [timer for timer in timers() if timer[0] <= now]
