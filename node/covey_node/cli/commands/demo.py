"""`covey demo`: the door to the demonstration."""

import asyncio
from dataclasses import asdict

import click

from covey_node.cli.kit import Command
from covey_node.cli.options import wants_json
from covey_node.cli.printing import print_json


@click.command(cls=Command)
def command() -> None:
    """Spread a small project's tests over three nodes, and kill one on the way.

    Then a scripted worker falsely claims success, and is sent back by the tests.

    The nodes are real processes on loopback, in a temporary folder; your own node is not touched. It needs
    no key, model or network, and exits with 1 if anything that it claims does not hold.
    """
    from covey_node.demo.narrator import Narrator
    from covey_node.demo.run import perform

    narrator = Narrator(to_stderr=wants_json())
    status = asyncio.run(perform(narrator))
    if wants_json():
        print_json({"ok": status == 0, "checks": [asdict(claim) for claim in narrator.claims]})
    raise click.exceptions.Exit(status)
