"""`covey drain`: empty this node before an upgrade, or before it goes."""

import click

from covey.client import Client
from covey.limits import MAX_WAIT_S
from covey_node.cli.inputs import span
from covey_node.cli.kit import Command, connected, fail
from covey_node.cli.printing import answer
from covey_node.cli.text import Line, count, fields, some


@click.command(cls=Command)
@click.option("--timeout", "timeout_s", type=span, metavar="SPAN", help="Give up waiting after this long; at most 1h.")
@click.option("--undo", is_flag=True, help="Take new work again. So does a restart.")
@connected
async def command(client: Client, timeout_s: float | None, undo: bool) -> None:
    """Stop new placements on this node, wait for the tasks that it holds, and list what still lives here."""
    if timeout_s and timeout_s > MAX_WAIT_S:
        raise click.BadParameter("it may be at most 1h.", param_hint="'--timeout'")
    reply = await client.drain(wait_s=MAX_WAIT_S if timeout_s is None else timeout_s, undo=undo)

    def view() -> list[Line]:
        if undo:
            return [f"{reply.node} takes work again."]
        state = f"still holds {count(reply.held, 'open task')}" if reply.held else "is drained"
        living = {name.replace("_", " "): str(number) for name, number in sorted(reply.residents.items())}
        return [f"{reply.node} {state}. On its disk:", *fields(living | {"users": some(reply.users) or "none"})]

    answer(reply, view)
    if reply.held and not undo:
        fail()
