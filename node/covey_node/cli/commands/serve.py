"""`covey serve`: running a node."""

import os
import subprocess
import sys

import click

from covey_node.cli.kit import Command, fail, home_path
from covey_node.home import Home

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
@click.option("-d", "--detach", is_flag=True, help="Run it in the background, and return once it serves.")
@click.option("--detached", is_flag=True, hidden=True)
def command(detach: bool, detached: bool, **flags: str | None) -> None:
    """Run a node, making its home on the first start.

    The options override covey.toml for this run. Ctrl-C or SIGTERM lets running turns finish first.
    """
    # Through the environment, so that they also hold when the settings are read again.
    os.environ.update({_VARIABLES[flag]: value for flag, value in flags.items() if value is not None})
    if detach:
        _start_in_background(Home(home_path()))
    else:
        from covey_node.app.process import serve

        serve(home_path(), detached=detached)


def _start_in_background(home: Home) -> None:
    """Prints the node's welcome, or what it logged if it did not start."""
    from covey_node.config import FIRST_SETTINGS

    home.create(FIRST_SETTINGS)
    with open(home.log_file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
        logged_before = log.tell()
        node = subprocess.Popen(
            [sys.executable, "-P", "-m", "covey_node", "serve", "--detached", "--home", home.path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        assert node.stdout
        with node.stdout:
            welcome = node.stdout.read()
        if not welcome:
            log.seek(logged_before)
            click.echo(log.read(), err=True, nl=False)
            fail()
    click.echo(welcome, nl=False)
