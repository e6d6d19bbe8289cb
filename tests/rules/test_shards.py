"""Sharing out shards and slots: evenly, with the fewest moves, and the same on every node."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dueline._model.shards import Layout, Shard, deal, spread

NODES = list("abcdef")
owners = st.lists(st.sampled_from([None, *NODES]), min_size=1, max_size=40)
members = st.sets(st.sampled_from(NODES), min_size=1)


def layout_of(owners):
    return Layout(1, {number: Shard(number, owner) for number, owner in enumerate(owners)})


@given(owners, members)
def test_shares_are_fair_and_no_deal_needs_fewer_moves(owners, members):
    dealt = deal(layout_of(owners), members)

    sizes = [Counter(dealt.values())[member] for member in members]
    assert sum(sizes) == len(owners)
    assert max(sizes) - min(sizes) <= 1
    held = sorted(owners.count(member) for member in members)
    most_that_can_stay = sum(map(min, held, sorted(sizes)))
    assert sum(dealt[number] == owner for number, owner in enumerate(owners)) == most_that_can_stay


@given(owners, members, st.randoms())
def test_a_deal_half_carried_out_asks_nobody_to_give_up_what_it_has_taken(owners, members, chance):
    dealt = deal(layout_of(owners), members)
    halfway = [chance.choice([owner, dealt[number]]) for number, owner in enumerate(owners)]
    halfway = [dealt[n] if now == dealt[n] else None for n, now in enumerate(halfway)]

    again = deal(layout_of(halfway), members)

    assert all(again[number] == owner for number, owner in enumerate(halfway) if owner)


def test_a_retired_shard_stays_with_its_owner_and_does_not_count():
    shards = {0: Shard(0, "b", retired=True), 1: Shard(1, "b"), 2: Shard(2, "a")}
    shards[3] = Shard(3, "gone", retired=True)

    assert deal(Layout(1, shards), {"a", "b"}) == {0: "b", 1: "b", 2: "a", 3: "a"}


def test_slots_move_only_to_new_shards_and_only_from_retired_ones():
    before = {slot: slot % 16 for slot in range(1024)}

    assert Counter(spread(before, range(17)).values()) == {16: 60}
    assert {before[slot] for slot in spread(before, range(1, 16))} == {0}
