"""Prints all that the installed Dueline offers to programs, as YAML. It needs no server.

Each thing, such as a method or a command, has members, such as parameters or flags. Each member
has a list of traits. A later release may add things, members and traits, except for `required`.
"""

import contextlib
import enum
import inspect
import json
import os
import re
import socket
import subprocess
import sys
import typing
from pathlib import Path
from unittest import mock

import typer
import yaml
from fastapi.openapi.utils import get_openapi

import dueline
import dueline.testing
import dueline_services
from dueline_services.cli.main import app as command_line
from dueline_services.monitoring import metrics

MODULES = (dueline, dueline.testing)
PROTOCOLS = ("__call__", "__enter__", "__exit__", "__aenter__", "__aexit__")
SOURCE = Path(dueline.__file__).parents[2]


def library():
    examples = {type(each): each for each in _examples()}
    for module in MODULES:
        public = {name: getattr(module, name) for name in module.__all__}
        yield module.__name__, {name: _name_traits(value) for name, value in public.items()}
        for name, value in public.items():
            path = f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield f"{path}()", _parameters(value)
            elif typing.is_typeddict(value):
                yield path, _keys(value)
            elif inspect.isclass(value):
                yield from _class(path, value, examples.get(value))


def _examples():
    """Instances of the classes that set their attributes in `__init__`."""
    app = dueline.App()
    yield app
    yield app.activity(name="a")(lambda run: None)
    yield app.workflow("w", start="s")
    yield dueline.Rejected("code", "message")
    yield dueline.RetryAfter(1)
    yield dueline.testing.Sandbox()
    yield dueline.testing.AsyncSandbox()


def _name_traits(value):
    if typing.get_origin(value) is typing.Literal:
        return [f"choice {choice}" for choice in typing.get_args(value)]
    bases = value.__mro__[1:] if inspect.isclass(value) else ()
    public = {*dueline.__all__, "Exception"}
    return [f"subclass of {base.__name__}" for base in bases if base.__name__ in public]


def _class(path, cls, example):
    own = [base for base in cls.__mro__ if base.__module__.startswith("dueline")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= set(getattr(example, "__dict__", ()))
    names = sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS)
    methods = {name: it for name in names if inspect.isfunction(it := getattr(cls, name, None))}
    yield path, {name: _member_traits(methods.get(name)) for name in names}
    with contextlib.suppress(ValueError):  # a plain exception has no signature
        yield f"{path}()", _parameters(cls)
    for name, method in methods.items():
        if name == "__call__" or name not in PROTOCOLS:
            yield f"{path}.{name}()", _parameters(method)


def _member_traits(method):
    if not method:
        return ["attribute"]
    return ["async method" if inspect.iscoroutinefunction(method) else "method"]


def _parameters(function):
    found = {}
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for position, each in enumerate(given, 1):
        if each.kind is each.VAR_KEYWORD and typing.get_origin(each.annotation) is typing.Unpack:
            found |= _keys(*typing.get_args(each.annotation))
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found[each.kind.description] = []
        elif not each.name.startswith("_"):
            found[each.name] = [
                *([f"position {position}"] if each.kind is not each.KEYWORD_ONLY else []),
                *(["keyword"] if each.kind is not each.POSITIONAL_ONLY else []),
                "required" if each.default is each.empty else _default(each.default),
            ]
    return found


def _keys(typed_dict):
    required = typed_dict.__required_keys__
    return {key: ["keyword", *_required(key in required)] for key in typed_dict.__annotations__}


def _required(is_required):
    return ["required"] if is_required else []


def _default(value):
    if isinstance(value, enum.StrEnum | Path):
        value = str(value)
    is_plain = value is None or isinstance(value, str | bytes | int | float | tuple)
    return f"default {value!r}" if is_plain else "optional"


def commands(path="dueline", command=None):
    command = command or typer.main.get_command(command_line)
    members = {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:  # a caller never writes an argument's name
            members[f"argument {arguments.index(each) + 1}"] = _option_traits(each)
        else:
            members |= {flag: _option_traits(each) for flag in each.opts + each.secondary_opts}
    yield f"$ {path}", members
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", subcommand)


def _option_traits(option):
    return [
        "switch" if getattr(option, "is_flag", False) else "value",
        "required" if option.required else _default(option.default),
        *(["many"] if option.multiple or option.nargs == -1 else []),
        *([f"variable {option.envvar}"] if option.envvar else []),
        *(f"choice {choice.value}" for choice in _choices(option.type_descriptor.annotation)),
    ]


def _choices(annotation):
    return annotation if isinstance(annotation, enum.EnumType) else ()


def variables():
    """Some have no flag, so the source is searched for their names."""
    packages = (Path(package.__file__).parent for package in (dueline, dueline_services))
    source = "".join(path.read_text() for folder in packages for path in folder.rglob("*.py"))
    names = set(re.findall(r'"(DUELINE_[A-Z_]+)"', source))
    for _, members in commands():
        names |= set(re.findall(r"variable (\w+)", str(members)))
    yield "environment variables", {name: [] for name in sorted(names)}


def routes():
    app = _console_app()
    # The pages are left out of the console's own OpenAPI document.
    every = list(_flat(app.routes))
    for route in every:
        route.include_in_schema = True
    for path, methods in get_openapi(title="-", version="-", routes=every)["paths"].items():
        for method, operation in methods.items():
            members = {
                each["name"]: [each["in"], *_required(each["required"]), *_schema_default(each)]
                for each in operation.get("parameters", ())
            }
            yield f"{method.upper()} {path}", members


def _flat(routes):
    for route in routes:
        if included := getattr(route, "original_router", None):
            yield from _flat(included.routes)
        else:
            yield route


def _schema_default(parameter):
    schema = parameter["schema"]
    return [_default(schema["default"])] if "default" in schema else []


def _console_app():
    """Start `dueline console` with no servers, and stop it as it hands its app to uvicorn."""
    with (
        socket.socket() as closed,
        mock.patch.dict(os.environ, DUELINE_CONSOLE_TOKEN="t" * 32, DUELINE_LOG_LEVEL="error"),
        mock.patch("uvicorn.Config", side_effect=SystemExit) as config,
        contextlib.suppress(SystemExit),
    ):
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        servers = [f"--amqp-url=amqp://{address}", f"--database-url=postgresql://{address}/none"]
        command_line(["console", "--port=0", *servers])
    return config.call_args.args[0]


def metric_names():
    def traits(metric):
        # One trait for all the labels, because a new label splits the series that queries read.
        return [type(metric).__name__.lower(), f"labels ({' '.join(metric.labels)})"]

    yield "metrics", {metric.name: traits(metric) for metric in metrics.ALL}


def wire():
    printed = subprocess.check_output([sys.executable, "-m", "dueline_services", "schema"])
    definitions = json.loads(printed)["$defs"]

    def shapes(schema):
        """The schemas that a value may match."""
        if "$ref" in schema:
            return shapes(definitions[schema["$ref"].rpartition("/")[2]])
        if "anyOf" in schema:
            return [shape for each in schema["anyOf"] for shape in shapes(each)]
        return [schema]

    def traits(schema):
        for shape in shapes(schema):
            choices = [f"choice {choice}" for choice in shape.get("enum", ())]
            yield from choices or [shape.get("type", "any JSON")]

    def objects(path, schema):
        """By the path of fields that leads to each: the definitions' own names are never sent."""
        for shape in shapes(schema):
            if "items" in shape:
                yield from objects(f"{path}[]", shape["items"])
            if fields := shape.get("properties"):
                required = shape.get("required", ())
                yield (
                    f"wire {path}",
                    {
                        name: [*traits(it), *_required(name in required)]
                        for name, it in fields.items()
                    },
                )
                for name, field in fields.items():
                    yield from objects(f"{path}.{name}", field)

    for op in shapes(definitions["command"]):
        yield from objects(op["title"], op)


def documented_imports():
    pages = [SOURCE / "README.md", *SOURCE.glob("docs/*.md"), *SOURCE.glob("examples/**/*.py")]
    text = "\n".join(page.read_text() for page in pages)
    modules = re.findall(r"^\s*(?:from|import) (dueline[\w.]*)", text, re.MULTILINE)
    return sorted(set(modules))


def surface():
    parts = (library, commands, variables, routes, metric_names, wire)
    return {"modules": documented_imports(), "things": dict(it for part in parts for it in part())}


if __name__ == "__main__":
    print("# Written by tests/release/surface.py. Never edit it.")
    yaml.safe_dump(surface(), sys.stdout, default_flow_style=None, sort_keys=False, width=200)
