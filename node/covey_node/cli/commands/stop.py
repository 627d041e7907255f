"""`covey stop`: ending the node of a home."""

import contextlib

import click
import psutil

from covey.errors import PermissionDenied, WrongState
from covey_node.cli.kit import Command, has_credential, home_path
from covey_node.cli.printing import answer
from covey_node.home import Home


@click.command(cls=Command)
def command() -> None:
    """Stop the node, and wait until it has gone.

    Running turns get node.shutdown_grace_s to finish. A second `covey stop` ends that grace.
    """
    if has_credential():
        raise PermissionDenied("a credential cannot stop a node", "Unset COVEY_CREDENTIAL, on the node's own machine.")
    home = Home(home_path())
    if running := home.in_use():
        _terminate(home)
        home.wait_until_free()
    said = f"Stopped the node in {home.path}." if running else f"No node is running in {home.path}."
    answer({"stopped": running}, lambda: [said])


def _terminate(home: Home) -> None:
    # The id is from the node's own view, so outside its container it may be some other process's.
    with contextlib.suppress(ValueError, psutil.Error):
        process = psutil.Process(int(home.lock_file.read_text()))
        if any(file.path == str(home.lock_file) for file in process.open_files()):
            process.terminate()
            return
    if home.in_use():
        raise WrongState(
            f"the node in {home.path} is out of this command's reach",
            "Stop it where it runs, such as in its container.",
        )
