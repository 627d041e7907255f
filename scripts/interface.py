"""Writes docs/interface.txt, the promised surface. With --check, fails if what is there is out of date.

Each line is one promise, worded so that a compatible change only adds lines. So either way it fails, and writes
nothing, when a line would go.
"""

import asyncio
import enum
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, is_typeddict

import click
from aiohttp import web

import covey
from covey import errors, plans, records
from covey_node.api.http.short_tasks import BODIES
from covey_node.app.node import running
from covey_node.cli.main import covey as root_command
from covey_node.clock import Clock
from covey_node.config import Settings
from covey_node.home import Home
from covey_node.settings.shapes import Kind, Shape, shape_of
from covey_node.workers.tool_names import TOOL_NAMES

ROOT = Path(__file__).resolve().parent.parent
LISTING = ROOT / "docs/interface.txt"
HEADING = "# Written by `make generate`. Each line is a promise: see interface.md."


def _type(annotation: object) -> str:
    """Without modules, which may move."""
    return re.sub(r"\b(?:\w+\.)+|~|<class '|'>", "", inspect.formatannotation(annotation))


def function_lines(name: str, function: Callable[..., object]) -> Iterator[str]:
    signature = inspect.signature(function)
    given = [each for each in signature.parameters.values() if each.name != "self"]
    needed = [each for each in given if each.default is each.empty and each.kind is not each.VAR_KEYWORD]
    listed = ", ".join(f"{each.name}: {_type(each.annotation)}" for each in needed)
    awaited = ", async" * inspect.iscoroutinefunction(function)
    yield f"{name}({listed}) -> {_type(signature.return_annotation)}{awaited}"
    for position, each in enumerate(given, 1):
        if each.kind is each.VAR_KEYWORD:
            yield f"{name} **{each.name}"
        elif each not in needed:
            place = "" if each.kind is each.KEYWORD_ONLY else f", at {position}"
            yield f"{name} {each.name}: {_type(each.annotation)}{place}"


def _member_lines(name: str, thing: object) -> Iterator[str]:
    for member in (each for each in dir(thing) if not each.startswith("_")):
        value = getattr(thing, member)
        if isinstance(value, property) and value.fget:
            yield f"{name}.{member}: {_type(inspect.signature(value.fget).return_annotation)}"
        elif callable(value):
            yield from function_lines(f"{name}.{member}", value)
        else:
            yield from _member_lines(f"{name}.{member}", value)


def _python() -> Iterator[str]:
    for module in (covey, plans, records):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield from function_lines(path, value) if inspect.isfunction(value) else [path]
            if isinstance(value, enum.EnumType):
                yield from (f"{path}.{member} = {word.value}" for member, word in value.__members__.items())
            elif is_typeddict(value):
                yield from (f"{path} {key}: {_type(kind)}" for key, kind in value.__annotations__.items())
    # A test holds `BlockingClient` to the same.
    yield from function_lines("covey.Client", covey.Client)
    yield from _member_lines("covey.Client", covey.Client())
    yield from _member_lines("covey.Turn", covey.Turn)
    yield from (f"covey.CoveyError.{name}" for name in ("code", *vars(covey.CoveyError(""))))


def _errors() -> Iterator[str]:
    for name, kind in vars(errors).items():
        if inspect.isclass(kind) and issubclass(kind, errors.CoveyError):
            base = kind.__mro__[1].__name__
            yield f"{kind.code}: covey.errors.{name}({base}), {kind.grpc_status}, {kind.http_status}"


def command_lines(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command)
    needed = [each.opts[0] if isinstance(each, click.Option) else "ARG" for each in command.params if each.required]
    yield " ".join([name, *needed])
    for position, each in enumerate((each for each in command.params if isinstance(each, click.Argument)), 1):
        if each.nargs != 1 or not each.required:
            yield f"{name}: argument {position} {'may be left out' if each.nargs == 1 else 'repeats'}"
    for each in command.params:
        # Every command has the root's two.
        if (
            isinstance(each, click.Option)
            and not each.hidden
            and (name == "covey" or each.name not in ("home", "json"))
        ):
            for flag in each.opts:
                yield f"{name} {flag}" + " VALUE" * (not each.is_flag) + ", repeats" * each.multiple
                yield from (f"{name} {flag} {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            yield from command_lines(f"{name} {word}", command.get_command(context, word))


def _settings(key: str, shape: Shape) -> Iterator[str]:
    if shape.kind is Kind.SECTION:
        needed = [name for name, inner in shape.fields.items() if inner.info and inner.info.is_required()]
        yield f"[{key}] needs {', '.join(needed) or 'nothing'}"
    elif shape.kind is Kind.CHOICE:
        yield from (f"{key} = {choice}" for choice in shape.choices)
    elif not (shape.item or shape.options):
        yield f"{key}: {shape.kind.name.lower()}"
    for name, inner in shape.fields.items():
        yield from _settings(f"{key}.{name}".lstrip("."), inner)
    for option in shape.options:
        yield from _settings(key, option)
    if shape.item:
        yield from _settings(key + (".NAME" if shape.kind is Kind.TABLE else "[]"), shape.item)


def schema_lines(name: str, schema: Mapping[str, Any]) -> Iterator[str]:
    yield f"{name} needs {', '.join(schema.get('required', ())) or 'nothing'}"
    for key, inner in schema["properties"].items():
        if "properties" in inner:
            yield from schema_lines(f"{name} {key}", inner)
        for option in inner.get("anyOf", [inner]):
            kinds = option["type"] if isinstance(option["type"], list) else [option["type"]]
            yield from (f"{name} {key}: {kind}" for kind in kinds)
            yield from (f"{name} {key} = {choice}" for choice in option.get("enum", ()))


async def _of_a_node() -> dict[str, list[str]]:
    """Features add their routes and tools as a node is built."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "covey.toml").write_text('[listen]\napi = "127.0.0.1:0"\nmesh = "off"\nhttp = "off"\n')
        async with running(Home(Path(folder)), Clock(), asyncio.Event()) as core:
            routes = [route for make in core.http.routes for route in make() if isinstance(route, web.RouteDef)]
            tools = list(core.tools._definitions)
    served = [route for route in routes if ".dashboard." not in route.handler.__module__]
    return {
        "route": [
            *(f"{route.method} {re.sub(r':[^}]+', '', route.path)}" for route in served),
            *(line for path, body in BODIES.items() for line in schema_lines(f"POST {path}", body.schema)),
        ],
        "tool": [*TOOL_NAMES, *(line for tool in tools for line in schema_lines(tool.name, tool.schema))],
    }


def _written(pattern: str, *folders: str) -> Iterator[str]:
    for folder in folders:
        for file in (ROOT / folder).rglob("*.py"):
            yield from re.findall(pattern, file.read_text(encoding="utf-8"))


def surface() -> list[str]:
    kinds: dict[str, Iterable[str]] = {
        "command": command_lines("covey", root_command),
        "error": _errors(),
        "metric": _written(r'\(\s*"(covey_[a-z_]+)",\s+"', "node/covey_node/telemetry"),
        "plan": plans.TASK_KEYS,
        "python": _python(),
        "setting": _settings("", shape_of(Settings)),
        "variable": _written(r'["$ ]((?:COVEY|TASK)(?:_[A-Z]+)+)["=]', "node", "peer"),
        **asyncio.run(_of_a_node()),
    }
    return sorted({f"{kind} {line}" for kind, lines in kinds.items() for line in lines})


def keep(listing: Path, lines: list[str], *, check: bool) -> None:
    wanted = [HEADING, *lines]
    kept = listing.read_text(encoding="utf-8").splitlines()
    if gone := sorted(set(kept) - set(wanted)):
        advice = f"Bring them back. If no caller can notice the change, take them out of {listing.name} by hand."
        sys.exit("\n  ".join(["These promises would be broken:", *gone]) + f"\n{advice}")
    if not check:
        listing.write_text("\n".join(wanted) + "\n", encoding="utf-8")
    elif kept != wanted:
        sys.exit(f"Out of date: docs/{listing.name}. Run `make generate`.")


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith("COVEY_")]:
        del os.environ[variable]
    keep(LISTING, surface(), check="--check" in sys.argv)
