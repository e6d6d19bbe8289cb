"""When the ledger forgets a batch whose messages had no `message_id`."""

import pytest

from dueline_services.recorder.unacked import Forget, when_to_forget


@pytest.mark.parametrize(
    ("batch", "previous", "waiting", "expected"),
    [
        ("ab", "x", "", Forget.AFTER_ACK),
        ("ab", "ab", "ac", Forget.WITH_NEXT),
        ("ab", "x", "a", Forget.BEFORE_ACK),
        ("ab", "x", "abc", Forget.BEFORE_ACK),
        ("ab", "ab", "", Forget.BEFORE_ACK),
    ],
)
def test_a_batch_is_never_kept_past_its_ack_if_the_next_may_look_the_same(
    batch, previous, waiting, expected
):
    assert when_to_forget(batch, previous, waiting) is expected
