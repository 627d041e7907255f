"""`covey backup`: a copy of this node."""

from pathlib import Path

import click

from covey_node.backup import back_up
from covey_node.cli.kit import Command, home_path
from covey_node.cli.printing import answer
from covey_node.home import Home


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--with-workspaces", is_flag=True, help="Copy the workers' workspaces too.")
def command(folder: Path, with_workspaces: bool) -> None:
    """Copy the node, running or not, into a new FOLDER. The copy holds its keys."""
    back_up(Home(home_path()), folder, with_workspaces=with_workspaces)
    warning = "It holds the node's keys, and sandboxes do not hide it. Keep it where no worker can read."
    answer({"backup": str(folder.resolve())}, lambda: [f"Copied the node to {folder}.", warning])
