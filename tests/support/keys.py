"""What the journal must show of runs that share a key."""


def assert_one_at_a_time(journal, ids):
    """Each of `ids`, in that order, started and ended before the next started."""
    seen = [(entry.id, entry.event) for entry in journal.entries(event=None) if entry.id in ids]
    assert seen == [(id, event) for id in ids for event in ("start", "end")]
