"""An application: its activities, and the hooks that run around them."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from dueline.activity import Activity, RetryOption
from dueline.durations import Duration
from dueline.errors import SetupError
from dueline.names import DEFAULT_QUEUE
from dueline.run import Run

P = TypeVar("P")
R = TypeVar("R")
ProcessHook = TypeVar("ProcessHook", bound=Callable[[], object])
AroundHook = TypeVar("AroundHook", bound=Callable[[Run[Any]], Iterator[object]])
ErrorHook = TypeVar("ErrorHook", bound=Callable[[Run[Any], Any], object])


@dataclass
class Hooks:
    on_start: list[Callable[[], object]] = field(default_factory=list)
    on_stop: list[Callable[[], object]] = field(default_factory=list)
    around: list[Callable[[Run[Any]], Iterator[object]]] = field(default_factory=list)
    on_error: list[Callable[[Run[Any], BaseException], object]] = field(default_factory=list)


class App:
    """Start its activities with `dueline runner MODULE:APP`."""

    def __init__(self) -> None:
        self.activities: dict[str, Activity[Any, Any]] = {}
        self.hooks = Hooks()

    @overload
    def activity(self, function: Callable[[Run[P]], R], /) -> Activity[P, R]: ...

    @overload
    def activity(
        self,
        /,
        *,
        name: str | None = None,
        queue: str = DEFAULT_QUEUE,
        retry: RetryOption | None = None,
        timeout: Duration | None = None,
    ) -> Callable[[Callable[[Run[P]], R]], Activity[P, R]]: ...

    def activity(
        self,
        function: Callable[[Run[Any]], Any] | None = None,
        /,
        *,
        name: str | None = None,
        queue: str = DEFAULT_QUEUE,
        retry: RetryOption | None = None,
        timeout: Duration | None = None,
    ) -> Any:
        """Register a plain or async function. A command's `retry` and `timeout` win over these."""

        def register(function: Callable[[Run[Any]], Any]) -> Activity[Any, Any]:
            if not callable(function):
                raise SetupError("Give `@app.activity` its options by keyword, as in `name=...`.")
            if isinstance(function, Activity):  # stacked decorators give it a second name
                function = function.function
            own_name = getattr(function, "__name__", None) if name is None else name
            if own_name is None:
                raise SetupError(f"{function!r} has no name. Give it `app.activity(name=...)`.")
            activity = Activity(function, own_name, queue, retry, timeout)
            if activity.name in self.activities:
                raise SetupError(
                    f"Two activities are named `{activity.name}`. "
                    "Rename one, or give it `@app.activity(name=...)`."
                )
            self.activities[activity.name] = activity
            return activity

        return register if function is None else register(function)

    def on_start(self, hook: ProcessHook) -> ProcessHook:
        """Call `hook()` in each runner process, before it takes any run. It may be async."""
        self.hooks.on_start.append(_taking(hook, "on_start"))
        return hook

    def on_stop(self, hook: ProcessHook) -> ProcessHook:
        """Call `hook()` in each runner process, after its last run. It may be async."""
        self.hooks.on_stop.append(_taking(hook, "on_stop"))
        return hook

    def around(self, hook: AroundHook) -> AroundHook:
        """Wrap the generator `hook(run)` round each attempt, which happens at its one `yield`.

        The attempt's error is raised there. A hook that swallows it makes the attempt a success.
        """
        is_generator: bool = inspect.isgeneratorfunction(hook)
        if not is_generator:
            raise SetupError("An `around` hook must be a plain generator: give it one `yield`.")
        self.hooks.around.append(_taking(hook, "around", "run"))
        return hook

    def on_error(self, hook: ErrorHook) -> ErrorHook:
        """Call `hook(run, error)` after each failed attempt. It may be async."""
        self.hooks.on_error.append(_taking(hook, "on_error", "run", "error"))
        return hook


def _taking(hook: Callable[..., R], kind: str, *arguments: str) -> Callable[..., R]:
    if kind != "around" and (inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook)):
        raise SetupError(f"An `{kind}` hook cannot be a generator: its body would never run.")
    try:
        inspect.signature(hook).bind(*arguments)
    except TypeError:
        raise SetupError(
            f"An `{kind}` hook is called as `hook({', '.join(arguments)})`. Make it fit."
        ) from None
    return hook
