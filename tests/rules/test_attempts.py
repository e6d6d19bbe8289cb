"""An attempt reports what really happened, and leaves nothing behind for the next."""

import asyncio
import contextlib
import functools
import warnings
from contextvars import ContextVar
from typing import Any

import pytest

from dueline import App, Fail, RetryAfter, Run
from dueline.testing import AsyncSandbox, Sandbox


def plain_decorator(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def async_decorator(function):
    @functools.wraps(function)
    async def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def generator(*_):
    yield


async def async_generator(*_):
    yield


HIDDEN_GENERATORS = [
    plain_decorator(generator),
    plain_decorator(async_generator),
    async_decorator(generator),
    async_decorator(async_generator),
    plain_decorator(async_decorator(generator)),
    contextlib.contextmanager(generator),
    contextlib.asynccontextmanager(async_generator),
]


def attempts_of(function, runs=1, tolerate=Exception, app=None):
    app = app or App()
    activity = app.activity(name="it", retry=3)(function)
    with Sandbox(app) as sandbox:
        for _ in range(runs):
            sandbox.client.schedule(activity)
        return sandbox.drain(tolerate=tolerate)


@pytest.mark.parametrize("function", HIDDEN_GENERATORS)
def test_a_generator_behind_a_decorator_fails_at_once(function):
    [attempt] = attempts_of(function)
    assert "never ran" in str(attempt.error)


@pytest.mark.parametrize("function", HIDDEN_GENERATORS)
def test_a_hook_that_is_a_generator_behind_a_decorator_fails(function):
    app = App()
    app.on_start(function)

    async def enter():
        async with AsyncSandbox(app):
            pass

    with pytest.raises(Fail, match="never ran"), Sandbox(app):
        pass
    with pytest.raises(Fail, match="never ran"):
        asyncio.run(enter())


def test_a_generator_that_its_decorator_has_finished_succeeds():
    def finished(run):
        list(result := generator())
        return result

    assert [attempt.error for attempt in attempts_of(finished)] == [None]


@pytest.mark.parametrize("outer", [async_decorator, plain_decorator])
def test_a_coroutine_that_a_decorator_does_not_await_still_runs(outer):
    ran = []

    async def body(run):
        ran.append(run.attempt)

    attempts_of(outer(async_decorator(body)))
    assert ran == [1]


def test_fail_in_a_task_group_ends_the_run():
    async def refuse():
        raise Fail("no")

    async def grouped(run):
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    assert len(attempts_of(grouped, tolerate=Fail)) == 1


def raising(*errors):
    def activity(run):
        raise ExceptionGroup("outer", [ExceptionGroup("inner", errors[:1]), *errors[1:]])

    return activity


@pytest.mark.parametrize("other", [KeyError(), RetryAfter("1h")])
def test_fail_decides_in_a_mixed_group(other, caplog):
    assert len(attempts_of(raising(Fail("no such card"), other))) == 1
    assert "no such card" in caplog.text


@pytest.mark.parametrize(("other", "tolerate"), [(RetryAfter("1m"), ()), (KeyError(), Exception)])
def test_the_longest_wait_in_a_group_counts(other, tolerate):
    first, second, _ = attempts_of(raising(RetryAfter("2h"), other), tolerate=tolerate)
    assert (second.started_at - first.started_at).total_seconds() == 7200


def test_a_group_is_not_tolerated_for_one_of_its_errors():
    with pytest.raises(ExceptionGroup):
        attempts_of(raising(Fail("no"), KeyError()), tolerate=Fail)


@pytest.mark.parametrize("decorate", [plain_decorator, async_decorator])
def test_each_attempt_starts_with_clean_context_variables(decorate):
    app, tenant, seen = App(), ContextVar("tenant", default="nobody"), []

    @app.around
    def enter(run):
        seen.append(tenant.get())
        tenant.set("hook")
        yield

    attempts_of(decorate(lambda run: tenant.set("activity")), runs=2, app=app)
    assert [*seen, tenant.get()] == ["nobody"] * 3


def send(user_id, template="x"): ...
def greet(user: Any):
    return user.id


@pytest.mark.parametrize("function", [send, greet, plain_decorator(send), lambda payload: None])
def test_a_function_that_expects_arguments_gets_a_warning(function):
    with pytest.warns(UserWarning, match=r"given the `Run`.*`run\.payload`") as caught:
        App().activity(function)
    assert caught[0].filename == __file__


def annotated(reminder: Run, template="x"): ...


@pytest.mark.parametrize(
    "function",
    [
        annotated,
        lambda run, scale=1: None,
        lambda _: None,
        lambda ctx: None,
        lambda *arguments: None,
        lambda reminder: reminder.payload,
    ],
)
def test_an_ordinary_activity_gets_no_warning(function):
    with warnings.catch_warnings(record=True, action="always") as caught:
        App().activity(function)
    assert caught == []
