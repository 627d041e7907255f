"""Views that stay current. The node says when something has changed; nothing here polls."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import click

from covey.client import Client
from covey_node.cli.options import wants_json
from covey_node.cli.printing import is_terminal, rendered, say, to_json
from covey_node.cli.text import Cell, Line, dim

T = TypeVar("T")

_REDRAW_GAP_S = 0.25


async def changes(client: Client) -> AsyncIterator[None]:
    """Yields at once, and then after each change, but only a few times a second."""
    revision = ""
    while True:
        revision = await client.wait_for_change(revision)
        yield
        await asyncio.sleep(_REDRAW_GAP_S)


async def watch(client: Client, fetch: Callable[[], Awaitable[T]], view: Callable[[T], list[Line]]) -> None:
    """Shows a record until Ctrl-C: in place on a terminal, and otherwise anew whenever it differs."""
    last = None
    with contextlib.suppress(asyncio.CancelledError), _screen() as draw:
        async for _ in changes(client):
            record = await fetch()
            if (frame := [to_json(record)] if wants_json() else view(record)) != last:
                draw(last := frame)


@contextlib.contextmanager
def _screen() -> Iterator[Callable[[Sequence[Line]], None]]:
    if wants_json():
        yield lambda lines: click.echo(lines[0])
    elif not is_terminal(sys.stdout):
        yield lambda lines: say(*lines, "")
    else:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with Live(console=Console(), auto_refresh=False) as live:
            yield lambda lines: live.update(
                Text.from_ansi(rendered([*lines, "", dim("Watching. Ctrl-C stops.")], sys.stdout)),
                refresh=True,
            )


@contextlib.contextmanager
def status_line() -> Iterator[Callable[[Sequence[Cell]], None]]:
    """A line on stderr with a spinner and the time waited, which leaves no trace. Only for a terminal."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    began = time.monotonic()
    shown: list[Cell] = []

    def frame() -> Text:
        waited_s = time.monotonic() - began
        lead = f"{'⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'[int(waited_s * 8) % 10]} {waited_s // 60:.0f}:{int(waited_s % 60):02}  "
        return Text.from_ansi(rendered([[dim(lead), *shown]], sys.stderr))

    def show(line: Sequence[Cell]) -> None:
        shown[:] = line

    console = Console(stderr=True)
    with Live(
        console=console,
        get_renderable=frame,
        refresh_per_second=8,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        yield show
