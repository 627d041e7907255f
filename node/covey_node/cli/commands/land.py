"""`covey land`: the queue that takes finished work to a branch."""

import click

from covey.client import Client
from covey.errors import NotFound
from covey_node.cli.kit import Group, connected
from covey_node.cli.landing import push_option, show_landings, wait_for_landings


class _AddsByDefault(Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_named = bool(args) and (args[0] in self.commands or args[0] in ctx.help_option_names)
        return super().parse_args(ctx, args if is_named or not args else ["add", *args])


command = _AddsByDefault(
    help="Test finished work as merged, and move a branch to it. `covey land TASK` is `covey land add TASK`."
)


@command.command()
@click.argument("names", metavar="[TASK|BRANCH]...", nargs=-1)
@click.option("--into", default="", metavar="BRANCH", help="The branch to land on. [default: the one checked out]")
@click.option("--wait", is_flag=True, help="Wait until each has landed. Exit 1 if any is left out.")
@push_option
@connected
async def add(client: Client, names: tuple[str, ...], into: str, wait: bool, push: str) -> None:
    """Put tasks or branches in a branch's queue.

    With no names, it waits for all that is in the queue. A wait also moves a branch that the node cannot write.
    """
    listed = await client.landings.land(names, into=into)
    if wait or push or not names:
        names = tuple(entry.name for entry in listed.landings)
        await wait_for_landings(client, names, listed.queues[0].id, push)
    else:
        show_landings(listed)


@command.command("list")
@connected
async def list_landings(client: Client) -> None:
    """List what is on its way, and what ended last."""
    show_landings(await client.landings.list())


@command.command()
@click.argument("names", metavar="TASK|BRANCH...", nargs=-1, required=True)
@connected
async def cancel(client: Client, names: tuple[str, ...]) -> None:
    """Take work out of its queue. Its task goes on."""
    if unknown := set(names) - {entry.name for entry in (await client.landings.list(names)).landings}:
        raise NotFound(f"{min(unknown)!r} is in no landing queue", "`covey land list` shows yours.")
    show_landings(await client.landings.cancel(names))
