"""A malformed outcome or run costs only itself, not the others in its message."""

import pytest

from dueline._protocol.messages import PACK, REPORT, Kind, Outcome, Pace, Report, Ticket, Unreadable
from tests.support.waiting import wait_until


def outcome(serial=1, run_id="run", kind=Kind.SUCCEEDED, **more):
    return Outcome(Ticket(serial, run_id, 1), kind, **more)


@pytest.mark.parametrize(
    "bad", [outcome(-1), outcome(kind="from a later release"), outcome(started_us=2**63), None, "x"]
)
def test_a_report_is_read_without_its_malformed_outcome(bad):
    pace = Pace("a", 1, 1)
    read = [it for _, it in REPORT.read(REPORT.encode(Report([outcome(), bad], [pace])))]

    assert isinstance(read.pop(1), Unreadable)
    assert read == [Report([outcome()]), Report([], [pace])]


def test_a_malformed_pace_costs_no_outcome():
    (_, good), (_, bad) = REPORT.read(REPORT.encode(Report([outcome()], [Pace("a", -1, 1)])))
    assert good == Report([outcome()])
    assert isinstance(bad, Unreadable)


def test_the_neighbours_of_a_malformed_run_or_outcome_are_recorded(cluster):
    names, raw = cluster.settings.names, cluster.raw
    cluster.up(None).client.schedule_many({"id": id, "activity": "quick"} for id in "ab")
    wait_until(
        lambda: cluster.sql("select count(*) from {ns}.schedules where wake_us is null") == [(2,)]
    )
    first, second = (
        PACK.decode(raw.channel.basic_get(names.work("default"), auto_ack=True)[2]) for _ in "ab"
    )

    report = Report([outcome(-1), Outcome(first.runs[0].ticket, Kind.GAVE_UP, error="no")])
    raw.publish(REPORT.encode(report), exchange=names.outcomes)
    second.runs.insert(0, "not a run")
    raw.publish(PACK.encode(second), exchange="", routing_key=names.work("default"))
    cluster.start("runner", "tests.apps.basic:app")

    cluster.wait_for_counts(failed=1, succeeded=1)
    assert cluster.sql("select code from {ns}.rejections") == [("unreadable",)] * 2
