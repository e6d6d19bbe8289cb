"""Schedules that are declared in code."""

import json

import pytest

from dueline import App, SetupError

APP = "tests.apps.declared:app"


def deploy(cluster, version, **declared):
    """Return the runner once its declaration has been recorded."""
    runner = cluster.start("runner", APP, TEST_VERSION=version, TEST_DECLARED=json.dumps(declared))
    runner.wait_ready()
    cluster.client.get("behind the declaration")
    return runner


def states(cluster, ids):
    return [cluster.show(id)["state"] for id in ids]


def test_an_unchanged_declaration_changes_nothing(cluster):
    hourly = {"every": "1h", "payload": {"b": 1, "a": 2}}
    deploy(cluster.up(None), "1", a=hourly, b=hourly, c=hourly, old=hourly | {"until": 10**9})
    cluster.client.pause("b")
    cluster.client.cancel("c")
    before = [cluster.show(id) for id in "abc"]

    hourly["payload"] = {"a": 2, "b": 1}
    deploy(cluster, "2", c=hourly, b=hourly, a=hourly)

    assert [cluster.show(id) for id in "abc"] == before
    assert states(cluster, "abc") == ["scheduled", "paused", "cancelled"]


def test_the_highest_version_wins_and_removes_what_is_gone(cluster):
    hourly, daily = {"every": "1h"}, {"cron": "@daily"}
    cluster.up(None).client.schedule("report", id="manual", every="1h")
    deploy(cluster, "1.9", kept=hourly, paused=hourly, gone=hourly)
    cluster.client.pause("paused")

    deploy(cluster, "1.10", kept=daily, paused=daily)
    deploy(cluster, "1.9", kept=hourly, paused=hourly, gone=hourly)

    ids = ("kept", "paused", "gone", "manual")
    assert states(cluster, ids) == ["scheduled", "paused", "cancelled", "scheduled"]
    assert [cluster.show(id)["repeat"].get("cron") for id in ids[:2]] == ["@daily", "@daily"]

    deploy(cluster, "2", gone=hourly)
    assert states(cluster, ids) == ["cancelled", "cancelled", "scheduled", "scheduled"]


def test_without_a_version_nothing_is_removed(cluster):
    def declare(*ids):
        schedules = [{"id": id, "activity": "a", "repeat": {"every": "1h"}} for id in ids]
        return cluster.raw.ask({"op": "declare", "schedules": schedules})

    cluster.up(None)
    assert [declare("a")["count"], declare("b")["count"], declare("a", "b")["count"]] == [1, 1, 0]
    assert states(cluster, "ab") == ["scheduled", "scheduled"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: App().schedule("a"), "`every` or `cron`"),
        (lambda: App().schedule("a", cron="0 12 31 4 *"), "day of month"),
        (lambda: App().schedule("a", cron="@daily", timezone="Mars/Base"), "unknown zone"),
        (lambda: App().schedule(print, every=1), "@app.activity"),
        (lambda: [app.schedule("a", every=1) for app in [App()] * 2], "Two schedules"),
        (lambda: App(version=1), "name"),
        (lambda: App(name="shop", version="f00dfeed"), "cannot be put in order"),
    ],
)
def test_mistakes_are_refused_where_they_are_written(mistake, words):
    with pytest.raises(SetupError, match=words):
        mistake()
