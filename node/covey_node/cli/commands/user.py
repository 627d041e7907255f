"""`covey user`: the named users of the mesh."""

import click

from covey.client import Client
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import advise, answer
from covey_node.cli.text import dim, fields, moment, table

command = Group()


@command.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="They may add and remove users and peers.")
@click.option("--node", default="", help="Their home, which keeps their tasks. By default the founding node.")
@connected
async def add(client: Client, name: str, admin: bool, node: str) -> None:
    """Add a user, on the founding node, and print their secrets."""
    user = await client.add_user(name, admin=admin, node=node)
    heading = f"Added {user.name}{', an admin' if user.admin else ''}, at home on {user.node}."
    answer(user, lambda: [heading, *fields({"token": user.token, "credential": user.credential})])
    advise(dim("Both are shown only now. The credential goes in COVEY_CREDENTIAL; the token is for HTTP."))


@command.command("list")
@connected
async def list_users(client: Client) -> None:
    """List the users."""
    users = await client.users()
    rows = [(user.name, "admin" if user.admin else "user", user.node, dim(moment(user.created_at))) for user in users]
    empty = "No users but the owner. Add one with `covey user add NAME`."
    answer(users, lambda: table(rows, ("name", "role", "home", "added")), empty=empty)


@command.command()
@click.argument("name")
@connected
async def remove(client: Client, name: str) -> None:
    """Remove a user, and stop their open tasks."""
    user = await client.remove_user(name)
    answer(user, lambda: [f"Removed {user.name}."])
