"""Writing records, lines and reports. The answer goes to stdout, and all talk about it to stderr."""

import base64
import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TextIO

import click
from google.protobuf.message import Message

from covey_node.cli.options import wants_json
from covey_node.cli.text import Line, dim, harmless, render


def as_data(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own JSON, this has every field, and 64-bit numbers stay numbers."""
    return {field.name: _plain(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}


def _plain(value: Any) -> object:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Message):
        return as_data(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if hasattr(value, "items"):
        return {key: _plain(inner) for key, inner in sorted(value.items())}
    return [_plain(inner) for inner in value]


def to_json(record: object, *, indent: int | None = None) -> str:
    return json.dumps(record, default=_plain, indent=indent)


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
            shown = harmless(text.removesuffix("\r")) if self._terminal else text.encode()
            click.echo(shown, nl=False, err=self._err)
            self._line_is_open = not text.endswith("\n")
