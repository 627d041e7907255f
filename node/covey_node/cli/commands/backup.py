"""`covey backup`: a copy of this node."""

import os
from pathlib import Path

import click

from covey_node.backup import back_up
from covey_node.cli.kit import Command, home_path
from covey_node.cli.printing import answer
from covey_node.home import Home

_MOST_NAMED = 10


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--with-workspaces", is_flag=True, help="Copy the workers' workspaces too.")
def command(folder: Path, with_workspaces: bool) -> None:
    """Copy the node, running or not, into a new FOLDER. The copy holds its keys."""
    left_out = back_up(Home(home_path()), folder, with_workspaces=with_workspaces)
    warning = "It holds the node's keys. Keep it out of workers' workspaces and `readable` folders."
    lines = [f"Copied the node to {folder}.", warning]
    if left_out:
        lines.append(f"Left out, since this account may not read them ({len(left_out):,}; --json lists all):")
        lines += [f"  {path[:200]!r}" for path in left_out[:_MOST_NAMED]]
    answer(
        {
            "backup": str(folder.resolve()),
            "left_out": [os.fsencode(path).decode(errors="replace") for path in left_out],
        },
        lambda: lines,
    )
