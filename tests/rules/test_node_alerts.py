"""Of several recorders, one tells of a lost node, even if another died with it."""

import pytest

from dueline._protocol.messages import Heartbeat, Presence
from dueline_services.alerts import AlertOptions, Topic
from dueline_services.recorder.node_alerts import NodeAlerts


@pytest.mark.parametrize(
    ("other", "other_dies", "tells"),
    [("a", False, 0), ("a", True, 1), ("z", False, 1), ("z", True, 1)],
)
def test_a_loss_is_told_by_whoever_speaks_once_the_dust_settles(other, other_dies, tells):
    told = []
    alerts = NodeAlerts("m", AlertOptions(), lambda topic, text: told.append(topic))
    for step in range(40):
        now = step / 2
        if now < 5:
            alerts.hear(Heartbeat("node", "host", 1, now, 1, [0], "serving", 2), now)
        if now < 5 or not other_dies:
            alerts.hear(Presence(other, False, 0), now)
        alerts.hear(Presence("m", False, 0), now)

    assert told == [Topic.NODE_LOST] * tells
