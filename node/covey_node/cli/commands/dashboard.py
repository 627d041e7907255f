"""`covey dashboard`: open the node's dashboard, signed in."""

import os
import sys
import webbrowser

import click
from google.protobuf.empty_pb2 import Empty

from covey.client import Client
from covey.v1.dashboard_pb2 import SignInLink
from covey_node.cli.kit import Command, connected
from covey_node.cli.options import wants_json
from covey_node.cli.printing import advise, answer
from covey_node.cli.text import dim
from covey_node.users.sign_ins import LINK_S


@click.command(cls=Command)
@click.option("--no-open", is_flag=True, help="Only print the link.")
@connected
async def command(client: Client, no_open: bool) -> None:
    """Open the dashboard in a browser, through a link that signs you in once."""
    link = await client.call("MakeSignInLink", Empty(), SignInLink)
    answer(link, lambda: [link.url])
    advise(dim(f"The link signs one browser in as you, within {LINK_S // 60} minutes."))
    if not (no_open or wants_json()) and sys.stdout.isatty() and _has_desktop():
        webbrowser.open(link.url)


def _has_desktop() -> bool:
    """Without one, `webbrowser` would spend the link on a text browser."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
