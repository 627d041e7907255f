"""`covey demo`: the door to the demonstration."""

import click

from covey_node.cli.kit import Command


@click.command(cls=Command)
def command() -> None:
    from covey_node.demo.run import main

    raise click.exceptions.Exit(main())
