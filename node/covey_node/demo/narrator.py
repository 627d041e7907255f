"""What the demo prints, and the list of what it has claimed."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import click

_INDENT = "   "


@dataclass(frozen=True)
class Claim:
    text: str
    held: bool


class Narrator:
    def __init__(self, *, to_stderr: bool = False) -> None:
        self._to_stderr = to_stderr
        stream = sys.stderr if to_stderr else sys.stdout
        # A command that writes there itself fits its tables to the window.
        self.terminal = stream if stream.isatty() else None
        self.claims: list[Claim] = []

    def heading(self, number: int, title: str) -> None:
        self._print(("\n" if number > 1 else "") + click.style(f"{number}. {title}", bold=True))

    def say(self, text: str) -> None:
        self._print(_INDENT + text)

    def command(self, text: str) -> None:
        self.say(click.style(f"$ {text}", fg="cyan"))

    def claim(self, text: str, held: bool) -> None:
        """One that does not hold fails the demo."""
        self.claims.append(Claim(text, held))
        mark = click.style("ok", fg="green") if held else click.style("FAILED", fg="red", bold=True)
        self.say(f"{mark}  {text}")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        grid = [[title.upper() for title in header], *([" ".join(cell.split()) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        for number, row in enumerate(grid):
            line = "  ".join(map(str.ljust, row, widths)).rstrip()
            self.say(line if number else click.style(line, dim=True))

    def close(self, verdict: str, *more: str) -> None:
        self._print("\n".join(["", click.style(verdict, bold=True), *more]))

    def _print(self, text: str) -> None:
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        click.echo(text, err=self._to_stderr, color=False if plain else None)
