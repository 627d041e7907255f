"""Writing records, lines and reports. The answer goes to stdout, and all talk about it to stderr."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import TextIO

import click

from covey.plain import plain
from covey.terminal import unstyled
from covey_node.cli.options import wants_json
from covey_node.cli.text import Line, dim, harmless, render


def to_json(record: object, *, indent: int | None = None) -> str:
    return json.dumps(record, default=plain, indent=indent)


def print_json(record: object) -> None:
    click.echo(to_json(record, indent=2 if is_terminal(sys.stdout) else None))


def answer(record: object, view: Callable[[], Iterable[Line]], *, empty: str = "") -> None:
    """Prints a command's result: the record with `--json`, else its view, or a note that it has none."""
    if wants_json():
        print_json(record)
    elif lines := list(view()):
        say(*lines)
    elif empty:
        note(dim(empty))


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def rendered(lines: Iterable[Line], stream: TextIO) -> str:
    terminal = is_terminal(stream)
    columns = os.get_terminal_size(stream.fileno()).columns if terminal else None
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return "\n".join(render(line, columns=columns, colour=colour) for line in lines)


def say(*lines: Line) -> None:
    if lines:
        click.echo(rendered(lines, sys.stdout))


def note(*lines: Line) -> None:
    if lines:
        click.echo(rendered(lines, sys.stderr), err=True)


def advise(*lines: Line) -> None:
    """A note that only a person needs: with `--json` the record says as much."""
    if not wants_json():
        note(*lines)


def print_bytes(data: bytes, key: str, **more: str) -> None:
    """Exactly into a pipe, as text on a terminal, and with `--json` under `key`."""
    if wants_json():
        print_json({**more, key: data.decode(errors="replace")})
    elif is_terminal(sys.stdout):
        print_report(data.decode(errors="replace"))
    else:
        click.echo(data, nl=False)


def print_report(text: str) -> None:
    with Report() as report:
        report.write(text)


class Report:
    """Writes a worker's text in pieces: exactly as it is to a pipe, and made harmless for a terminal."""

    def __init__(self, *, err: bool = False) -> None:
        self._err = err
        self._terminal = is_terminal(sys.stderr if err else sys.stdout)
        self._line_is_open = False

    def __enter__(self) -> "Report":
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal and self._line_is_open:
            click.echo(err=self._err)

    def write(self, text: str) -> None:
        if text:
            # A piece may end between the two halves of a CRLF.
            shown = harmless(unstyled(text).removesuffix("\r")) if self._terminal else text.encode()
            click.echo(shown, nl=False, err=self._err)
            self._line_is_open = not text.endswith("\n")
