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
    """Spread a small project's tests over three nodes, and kill one on the way.

    Then a scripted worker falsely claims success, and is sent back by the tests.

    The nodes are real processes on loopback, in a temporary folder; your own node is not touched. It needs
    no key, model or network, and exits with 1 if anything that it claims does not hold.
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
