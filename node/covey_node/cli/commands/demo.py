"""`covey demo`: the door to the demonstration."""

import asyncio
from dataclasses import asdict

import click

from covey_node.cli.kit import Command
from covey_node.cli.options import wants_json
from covey_node.cli.printing import print_json


@click.command(cls=Command)
@click.option("--keep", is_flag=True, help="Then leave the mesh running until Ctrl-C, and print its dashboard's link.")
def command(keep: bool) -> None:
    """Land a backlog of ten tasks over three nodes, and kill its origin twice on the way.

    Scripted workers falsely claim success, conflict, and break each other's work. Afterwards every commit that
    main ever pointed to is tested again.

    The nodes are real processes on loopback, in a temporary folder; your own node is not touched. It needs
    git, but no key, model or network, and exits with 1 if anything that it claims does not hold.
    """
    from covey_node.demo.narrator import Narrator
    from covey_node.demo.run import perform

    narrator = Narrator(to_stderr=wants_json())

    def tell(ok: bool, **more: str) -> None:
        if wants_json():
            print_json({"ok": ok, "checks": [asdict(claim) for claim in narrator.claims], **more})

    def kept(link: str) -> None:
        tell(True, dashboard=link)

    status = asyncio.run(perform(narrator, keep=kept if keep else None))
    if status or not keep:
        tell(status == 0)
    raise click.exceptions.Exit(status)
