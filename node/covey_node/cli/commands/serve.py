"""`covey serve`: running a node in the foreground."""

import os

import click

from covey_node.cli.kit import Command, home_path

_VARIABLES = {
    "name": "COVEY_NODE__NAME",
    "api": "COVEY_LISTEN__API",
    "mesh": "COVEY_LISTEN__MESH",
    "http": "COVEY_LISTEN__HTTP",
}


@click.command(cls=Command)
@click.option("--name", metavar="NAME", help="The node's name in its mesh.")
@click.option("--api", metavar="ADDR", help="Where clients call, as HOST:PORT.")
@click.option("--mesh", metavar="ADDR", help="Where peers call, or `off`.")
@click.option("--http", metavar="ADDR", help="Where HTTP is served.")
def command(**flags: str | None) -> None:
    """Run a node, making its home on the first start.

    The options override covey.toml for this run. Ctrl-C or SIGTERM lets running turns finish first.
    """
    from covey_node.app.process import serve

    # Through the environment, so that they also hold when the settings are read again.
    os.environ.update({_VARIABLES[flag]: value for flag, value in flags.items() if value is not None})
    serve(home_path())
