"""`covey restore`: bring a node back from a copy."""

from pathlib import Path

import click

from covey_node.backup import restore
from covey_node.cli.kit import Command, home_path
from covey_node.cli.printing import answer
from covey_node.home import Home


@click.command(cls=Command)
@click.argument("backup", type=click.Path(path_type=Path))
@click.option("--replace", is_flag=True, help="Move the home's own files aside, if it has a database.")
def command(backup: Path, replace: bool) -> None:
    """Bring a stopped node back from a folder of `covey backup`, or from a copy of its covey.db."""
    home = Home(home_path())
    aside = restore(home, backup, replace=replace)
    lines = [
        f"Restored {home.path}." + (f" What it replaced is in {aside}." if aside else ""),
        "At the next `covey serve`, tasks that were open here end as interrupted, and peers are asked about theirs.",
        "Unless a peer knows better, tokens that were replaced and users who were removed since the copy work again.",
    ]
    answer({"home": str(home.path), "replaced": str(aside or "")}, lambda: lines)
