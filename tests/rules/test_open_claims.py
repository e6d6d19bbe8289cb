"""What a node holds, when it stops claiming, and when it marks."""

import math

from dueline._base import limits
from dueline._protocol.claim import Claim
from dueline_services.node.open_claims import OpenClaims
from dueline_services.node.pacer import Pacer


def claims(count, *, first=0, wake_us=0, shard=0, payload=b""):
    rest = ("run", 1, "id", 0, 0, 0, 0, "a", "q", None, "{}", payload)
    return [Claim(first + n, 1, wake_us, shard, False, *rest) for n in range(count)]


def send(open_claims, some, now_s):
    open_claims.hold(some)
    open_claims.confirm(open_claims.take_due(0), now_s)
    return some


def test_claims_leave_in_order_and_never_before_their_instant():
    open_claims = OpenClaims(Pacer())
    open_claims.hold(claims(1, first=1, wake_us=20) + claims(1, first=4, wake_us=10))
    open_claims.hold(claims(1, first=3, wake_us=10))

    assert open_claims.take_due(9) == []
    assert [claim.serial for claim in open_claims.take_due(19)] == [3, 4]
    assert [claim.serial for claim in open_claims.take_due(20)] == [1]


def test_a_shard_is_busy_until_its_claims_are_released():
    open_claims = OpenClaims(Pacer())
    some = send(open_claims, claims(2, shard=5), 0)

    assert open_claims.take_to_mark(0) == some  # so few do not wait
    assert open_claims.busy_shards([4, 5]) == [5]
    open_claims.release(some)
    assert (open_claims.busy_shards([4, 5]), len(open_claims)) == ([], 0)


def test_a_busy_node_marks_only_what_has_waited():
    open_claims = OpenClaims(Pacer())
    old, young = send(open_claims, claims(100), 0), send(open_claims, claims(100, first=100), 0.15)

    assert open_claims.take_to_mark(0.1) == []
    assert open_claims.take_to_mark(0.25) == old
    assert open_claims.take_to_mark(math.inf) == young


def test_even_a_burst_is_marked_within_half_a_second():
    open_claims = OpenClaims(Pacer())
    burst = send(open_claims, claims(4_000), 0)

    assert open_claims.take_to_mark(0.3) == []
    assert open_claims.take_to_mark(0.5) == burst


def test_a_silent_broker_stops_the_claiming_and_its_confirms_resume_it():
    open_claims = OpenClaims(Pacer())
    open_claims.hold(claims(10_000))
    assert open_claims.is_full

    open_claims.confirm(open_claims.take_due(0), 0)
    assert not open_claims.is_full


def test_too_many_bytes_are_marked_at_once_to_make_room():
    open_claims = OpenClaims(Pacer())
    heavy = send(open_claims, claims(128, payload=bytes(limits.MIB // 4)), 0)
    assert open_claims.is_full

    assert open_claims.take_to_mark(0) == heavy
    open_claims.release(heavy)
    assert not open_claims.is_full


def test_shards_that_are_leaving_are_marked_at_once_and_alone():
    open_claims = OpenClaims(Pacer())
    staying = claims(6_000, shard=1)
    leaving = claims(6_000, first=6_000, shard=2)
    send(open_claims, staying + leaving, 0)

    assert open_claims.take_of_shards({2}) == leaving
    assert open_claims.take_to_mark(math.inf) == staying
    assert open_claims.confirmed == 0
