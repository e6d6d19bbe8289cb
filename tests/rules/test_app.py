"""Defining an app: what is registered, and what is refused on the spot."""

import functools
from dataclasses import dataclass

import pytest

from dueline import App, Rejected, RetryAfter, Run, SetupError
from dueline._model.retry_policy import Retry


@dataclass
class Point:
    x: int


def job(run: "Run[Point]", scale=1):
    return run.payload.x * scale


class Job:
    def __call__(self, run: "Run[Point]"): ...


def generator(run):
    yield


async def async_generator(run):
    yield


def test_an_activity_has_its_functions_name_and_can_be_called_like_it():
    app = App()
    activity = app.activity(job)

    assert app.activities == {"job": activity}
    assert activity(Run(Point(3))) == 3
    assert (activity.queue, activity.retry, activity.timeout_us) == ("default", None, None)


def test_the_decorator_takes_options():
    activity = App().activity(name="other", queue="mail", retry=3, timeout="2s")(job)

    assert (activity.name, activity.queue) == ("other", "mail")
    assert (activity.retry, activity.timeout_us) == (Retry(attempts=3), 2_000_000)


def test_stacked_decorators_give_an_activity_two_names():
    app = App()

    @app.activity(name="old")
    @app.activity
    async def new(run): ...

    assert {name: it.is_async for name, it in app.activities.items()} == {"new": True, "old": True}


@pytest.mark.parametrize("function", [job, functools.partial(job, scale=2), Job(), Job().__call__])
def test_the_payload_type_is_found_on_any_callable(function):
    assert App().activity(name="job")(function).decoder.decode(b'{"x": 1}') == Point(1)


def test_an_argument_that_is_not_annotated_as_a_run_is_refused():
    def mistaken(point: Point): ...

    with pytest.raises(SetupError, match=r"Run\[X\]"):
        _ = App().activity(mistaken).decoder


def test_two_activities_of_one_name_are_refused():
    app = App()
    app.activity(job)
    with pytest.raises(SetupError, match="Two activities are named `job`"):
        app.activity(name="job")(lambda run: None)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"name": ""}, "`name` is empty"),
        ({"name": "x" * 201}, "201 bytes"),
        ({"queue": ""}, "queue"),
        ({"retry": 0}, "attempts"),
        ({"retry": {"atempts": 3}}, "attempts"),
        ({"timeout": "soon"}, "timeout"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_a_wrong_option_is_refused(options, text):
    with pytest.raises(SetupError, match=text):
        App().activity(**options)(job)


@pytest.mark.parametrize(
    ("decorator", "function", "text"),
    [
        ("activity", "job", "by keyword"),
        ("activity", lambda: None, "one argument"),
        ("activity", lambda run, more: None, "one argument"),
        ("activity", generator, "generator"),
        ("activity", async_generator, "generator"),
        ("activity", functools.partial(job), "no name"),
        ("around", job, "plain generator"),
        ("around", async_generator, "plain generator"),
        ("around", lambda: (yield), r"hook\(run\)"),
        ("on_start", job, r"hook\(\)"),
        ("on_start", lambda: (yield), "generator"),
        ("on_stop", job, r"hook\(\)"),
        ("on_error", lambda error: None, r"hook\(run, error\)"),
    ],
)
def test_a_function_that_does_not_fit_is_refused(decorator, function, text):
    with pytest.raises(SetupError, match=text):
        getattr(App(), decorator)(function)


def test_a_run_made_by_hand_says_that_it_has_no_client():
    with pytest.raises(SetupError, match="no client"):
        _ = Run(None).client


def test_retry_after_takes_a_duration():
    assert RetryAfter("1m30s").wait_us == 90_000_000
    with pytest.raises(Rejected, match="RetryAfter"):
        RetryAfter("soon")
