"""What every command is made of: the shared options, a client, and the way that a refusal ends it."""

import asyncio
import errno
import functools
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

import click

from covey.client import Client
from covey.credentials import default_home
from covey.errors import CoveyError, InvalidArgument
from covey.plain import refusal_data
from covey_node.cli.options import named_home, shared_options, wants_json
from covey_node.cli.printing import note, print_json
from covey_node.cli.text import Styled, dim, paragraph

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")

_CONNECT_TIMEOUT_S = 3


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.extend(shared_options())

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CoveyError as error:
            refusal = error
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly on a closed pipe.
            place = f"{error.filename}: " if error.filename else ""
            refusal = InvalidArgument(f"{place}{error.strerror or error}", "Check the path and its disk.")
        note_refusal(refusal)
        if wants_json():
            print_json(refusal_data(refusal))
        raise click.exceptions.Exit(1)


class Group(click.Group):
    command_class = Command

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.extend(shared_options())

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def note_refusal(error: CoveyError) -> None:
    first, *rest = error.message.splitlines() or [""]
    note([Styled(error.code, "red"), ": ", first], *rest, *paragraph(dim(error.remedy), "  "))


def stacked(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, for commands that share them."""

    def add(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return add


def fail() -> NoReturn:
    raise click.exceptions.Exit(1)


def home_path() -> Path:
    return Path(os.path.abspath(os.path.expanduser(named_home() or default_home())))


def has_credential() -> bool:
    return bool(os.environ.get("COVEY_CREDENTIAL"))


def open_client(reconnect_timeout_s: float = 120) -> Client:
    """A credential wins over a home, so a command inside a turn never acts as the owner."""
    home = None if has_credential() else home_path()
    return Client(home=home, connect_timeout_s=_CONNECT_TIMEOUT_S, reconnect_timeout_s=reconnect_timeout_s)


def connected(function: Callable[Concatenate[Client, P], Awaitable[None]]) -> Callable[P, None]:
    """Runs an async command with a client as its first argument. The client dials on its first call."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        async def session() -> None:
            async with open_client() as client:
                await function(client, *args, **kwargs)

        asyncio.run(session())

    return run
