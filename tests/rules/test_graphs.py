"""What is refused when a workflow is defined, and what always holds of a task."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dueline import App, Move, SetupError
from dueline._commands.workflow import parse_graph
from dueline._views.mermaid import flowchart
from dueline._views.workflows import Catalog, TaskCount, Version
from dueline.testing import Sandbox


def define(*edges, start="a"):
    app = App()
    flow = app.workflow("flow", start=start)
    for edge in edges:
        flow.activity(**edge, name=f"edge{len(app.activities)}")(lambda run: None)
    flow.check()
    return app, flow


AB = {"source": "a", "target": "b"}


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        ([], "No edge leaves the start, `a`"),
        ([AB | {"target": "payed"}, AB | {"source": "paid"}], "`paid` is unknown"),
        ([AB, {"source": "x", "target": "y"}, {"source": "y", "target": "x"}], "is unreachable"),
        ([AB, AB], "could never win"),
        ([AB | {"on": "go"}] * 2, "could never win"),
        ([AB | {"after": "2d"}, AB | {"after": "1d"}], "`edge0` (after 2d) from `a` could never"),
        ([AB | {"after": "1d"}, {"source": "a", "every": "1d"}], "could never run"),
        (
            [AB | {"on_failure": "f"}, AB | {"source": "f"}, AB | {"source": "f", "after": 1}],
            "only a failure leads there",
        ),
        ([AB | {"every": "1d"}], "it leads nowhere"),
        ([{"source": "a"}], "Give it a `target`"),
        ([AB | {"on": "go", "after": 1}], "more than one of"),
        ([AB | {"after": "soon"}], "not a duration"),
        ([AB | {"target": 5}], "`target` is wrong"),
        ([AB | {"source": []}], "`source` is empty"),
    ],
)
def test_a_wrong_graph_is_refused(edges, words):
    with pytest.raises(SetupError, match=re.escape(words)):
        define(*edges)


def test_the_order_of_the_edges_makes_no_new_version():
    _, flow = define(AB | {"on": "x", "retry": 3}, AB | {"after": "1h", "timeout": 5})
    definition = flow._definition()
    graph = parse_graph(definition)
    definition.edges.reverse()
    assert parse_graph(definition).encode() == graph.encode()


def test_no_name_can_break_out_of_a_flowchart():
    _, flow = define({"source": "end", "target": '"] --> x'}, start="end")
    versions = [Version(1, True, 0, parse_graph(flow._definition()))]
    chart = flowchart(
        Catalog(versions, [TaskCount("flow", 1, "end", "paused", 3)]).workflow("flow")
    )
    assert chart.splitlines()[1:] == [
        '    s0["end (3)"]',
        '    s1(["#34;#93; --#62; x (0)"])',
        '    s0 -->|"edge0"| s1',
    ]


ACTIONS = st.sampled_from(["x", "y", "pause", "resume", "trigger", "run", "wait", "skip"])


@given(st.lists(ACTIONS, max_size=25))
def test_a_task_is_never_stranded_and_each_run_of_an_edge_is_one_step(actions):
    app, _ = define(
        AB | {"on": "x"},
        {"source": "a", "every": "2m"},
        {"source": "a", "target": "c", "after": "5m"},
        {"source": "b", "target": "a", "on": "y"},
        {"source": "b", "target": "c", "after": "3m"},
        {"source": "c", "target": "done"},
    )
    with Sandbox(app) as sandbox:
        client = sandbox.client
        client.start("flow", id="t")
        for number, action in enumerate(actions):
            if action in "xy":
                client.signal("t", action, number)
            elif action in ("run", "wait"):
                sandbox.advance("1m" if action == "wait" else 0)
            elif action == "skip":
                sandbox.skip("4m")
            else:
                getattr(client, action)("t")
        client.resume("t")
        sandbox.drain()
        task = client.get("t").schedule
    steps = task["history"]
    assert (task["state"], task["stage"], task["in_flight"]) == ("succeeded", "done", False)
    assert [step["from"] for step in steps[1:]] == [step["to"] for step in steps[:-1]]
    moving = [it.run_id for it in sandbox.attempts if it.activity != "edge1"]
    assert [step["run_id"] for step in steps[1:]] == moving


@pytest.mark.parametrize(("to", "stage", "day"), [("2d", "b", 2), ("10d", "expired", 3)])
def test_a_rescheduled_edge_can_still_be_beaten(to, stage, day):
    app, flow = define(
        {"source": "held", "target": "b"},
        {"source": "held", "target": "expired", "after": "3d"},
        {"source": "a", "target": "held", "on": "never"},
    )
    flow.activity(source="a", target="held", name="hold")(lambda run: Move(delay="1d"))
    with Sandbox(app) as sandbox:
        began = sandbox.now
        sandbox.client.start("flow", id="t")
        sandbox.run_due()
        sandbox.client.reschedule("t", delay=to)
        sandbox.drain()
        assert (sandbox.client.get("t").schedule["stage"], (sandbox.now - began).days) == (
            stage,
            day,
        )
