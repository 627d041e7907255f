"""`covey user`: the named users of the mesh."""

import time
from collections.abc import Sequence
from datetime import datetime

import click

from covey.client import Client
from covey.v1.node_pb2 import NewUser, User
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import advise, answer
from covey_node.cli.text import Line, dim, fields, moment, table

command = Group()

_WHEN = "When the token ends: a date such as 2031-03-31, a span such as 30d, or never."
_SHOWN_ONCE = "Both are shown only now. The credential goes in COVEY_CREDENTIAL; the token is for HTTP."


@command.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="They may add and remove users and peers.")
@click.option("--node", default="", help="Their home, which keeps their tasks. By default the founding node.")
@click.option("--expires", metavar="WHEN", help=_WHEN)
@connected
async def add(client: Client, name: str, admin: bool, node: str, expires: str | None) -> None:
    """Add a user, on the founding node, and print their secrets."""
    user = await client.add_user(name, admin=admin, node=node, expires_at=_end(expires) or 0)
    heading = f"Added {user.name}{', an admin' if user.admin else ''}, at home on {user.node}."
    answer(user, lambda: [heading, *_secrets(user)])
    advise(dim(_SHOWN_ONCE))
    _note_settings(f"These settings already name {user.name}, and now apply to this user:", user.named_in)


@command.command()
@click.argument("name")
@click.option("--expires", metavar="WHEN", help=f"{_WHEN} By default, when the old one would have.")
@connected
async def token(client: Client, name: str, expires: str | None) -> None:
    """Replace a user's token, and print the new secrets. All that is theirs stays."""
    user = await client.replace_token(name, expires_at=_end(expires))
    answer(user, lambda: [f"Replaced the token of {user.name}.", *_secrets(user)])
    advise(dim(_SHOWN_ONCE))
    if user.not_reached:
        advise(
            f"Not reached: {', '.join(user.not_reached)}. Each takes the old token until it links to the mesh again."
        )


@command.command("list")
@connected
async def list_users(client: Client) -> None:
    """List the users."""
    users = await client.users()
    rows = [
        (
            user.name,
            "admin" if user.admin else "user",
            user.node,
            dim(moment(user.created_at)),
            _ends(user),
            dim(user.id),
        )
        for user in users
    ]
    empty = "No users but the owner. Add one with `covey user add NAME`."
    answer(users, lambda: table(rows, ("name", "role", "home", "added", "expires", "id")), empty=empty)


@command.command()
@click.argument("name")
@connected
async def remove(client: Client, name: str) -> None:
    """Remove a user for good, and stop their open tasks. To replace a token, use `user token`."""
    user = await client.remove_user(name)
    answer(user, lambda: [f"Removed {user.name}."])
    _note_settings(f"These settings still name {user.name}, and will apply to whoever gets that name:", user.named_in)


def _end(typed: str | None) -> float | None:
    if typed is None:
        return None
    from covey_node.cli.dates import end_at

    return end_at(typed, datetime.now())


def _ends(user: User | NewUser) -> str:
    if not (at := user.token_expires_at):
        return "never"
    return f"expired {moment(at)}" if at <= time.time() else moment(at)


def _secrets(user: NewUser) -> list[Line]:
    ends = {"expires": _ends(user)} if user.token_expires_at else {}
    return fields({"token": user.token, "credential": user.credential, **ends})


def _note_settings(heading: str, keys: Sequence[str]) -> None:
    if keys:
        advise(heading, *(f"  {key}" for key in keys))
