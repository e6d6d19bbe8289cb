"""What a node holds, when it stops claiming, and when it marks."""

import math

from dueline import limits
from dueline.ledger.claims import Claim
from dueline_services.node.in_hand import InHand


def claims(count, *, first=0, wake_us=0, shard=0, payload=b""):
    rest = ("run", 1, "id", 0, 0, 0, 0, "a", "q", None, "{}", payload)
    return [Claim(first + n, 1, wake_us, shard, False, *rest) for n in range(count)]


def send(in_hand, some, now_s):
    in_hand.hold(some)
    in_hand.confirm(in_hand.take_due(0), now_s)
    return some


def test_claims_leave_in_order_and_never_before_their_instant():
    in_hand = InHand()
    in_hand.hold(claims(1, first=1, wake_us=20) + claims(1, first=4, wake_us=10))
    in_hand.hold(claims(1, first=3, wake_us=10))

    assert in_hand.take_due(9) == []
    assert [claim.serial for claim in in_hand.take_due(19)] == [3, 4]
    assert [claim.serial for claim in in_hand.take_due(20)] == [1]


def test_a_shard_is_busy_until_its_claims_are_released():
    in_hand = InHand()
    some = send(in_hand, claims(2, shard=5), 0)

    assert in_hand.take_to_mark(0) == some  # so few do not wait
    assert in_hand.busy_shards([4, 5]) == [5]
    in_hand.release(some)
    assert (in_hand.busy_shards([4, 5]), len(in_hand)) == ([], 0)


def test_a_busy_node_marks_only_what_has_waited():
    in_hand = InHand()
    old, young = send(in_hand, claims(100), 0), send(in_hand, claims(100, first=100), 0.15)

    assert in_hand.take_to_mark(0.1) == []
    assert in_hand.take_to_mark(0.25) == old
    assert in_hand.take_to_mark(math.inf) == young


def test_even_a_burst_is_marked_within_half_a_second():
    in_hand = InHand()
    burst = send(in_hand, claims(4_000), 0)

    assert in_hand.take_to_mark(0.3) == []
    assert in_hand.take_to_mark(0.5) == burst


def test_a_silent_broker_stops_the_claiming_and_its_confirms_resume_it():
    in_hand = InHand()
    in_hand.hold(claims(10_000))
    assert in_hand.is_full

    in_hand.confirm(in_hand.take_due(0), 0)
    assert not in_hand.is_full


def test_too_many_bytes_are_marked_at_once_to_make_room():
    in_hand = InHand()
    heavy = send(in_hand, claims(128, payload=bytes(limits.MIB // 4)), 0)
    assert in_hand.is_full

    assert in_hand.take_to_mark(0) == heavy
    in_hand.release(heavy)
    assert not in_hand.is_full


def test_shards_that_are_leaving_are_marked_at_once_and_alone():
    in_hand = InHand()
    staying = claims(6_000, shard=1)
    leaving = claims(6_000, first=6_000, shard=2)
    send(in_hand, staying + leaving, 0)

    assert in_hand.take_of_shards({2}) == leaving
    assert in_hand.take_to_mark(math.inf) == staying
    assert in_hand.confirmed == 0
