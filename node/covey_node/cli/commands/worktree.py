"""`covey worktree`: the checkouts that tasks have worked in, on all nodes."""

import click

from covey.client import Client
from covey.errors import NotFound, WrongState
from covey.git import BRANCH_PREFIX
from covey.v1.worktree_pb2 import Checkout
from covey_node.cli.kit import Group, connected, fail, note_refusal
from covey_node.cli.paging import note_unreachable
from covey_node.cli.printing import answer
from covey_node.cli.views.coding import checkout_table

command = Group()


async def _checkouts(client: Client) -> list[Checkout]:
    listed = await client.worktrees.list()
    note_unreachable(listed.unreachable)
    return list(listed.checkouts)


@command.command("list")
@connected
async def list_checkouts(client: Client) -> None:
    """List your checkouts."""
    checkouts = await _checkouts(client)
    answer(checkouts, lambda: checkout_table(checkouts), empty="No worktrees.")


@command.command()
@click.argument("names", metavar="[NAME|BRANCH|TASK]...", nargs=-1)
@click.option("--discard", is_flag=True, help="Remove the named ones whatever they hold.")
@click.option("--repository", metavar="PATH", help="Where to look for the merges. [default: where each came from]")
@connected
async def prune(client: Client, names: tuple[str, ...], discard: bool, repository: str | None) -> None:
    """Remove checkouts whose work is merged, by default all. Exit 1 if any is refused.

    Branches stay, and so do `task diff` and `task fetch`.
    """
    if discard and not names:
        raise click.UsageError("--discard needs the names of the worktrees to lose.")
    known = [({c.name, BRANCH_PREFIX + c.name, c.task_id}, c) for c in await _checkouts(client)]
    if unknown := set(names).difference(*(words for words, _ in known)):
        raise NotFound(f"there is no worktree {min(unknown)!r}", "`covey worktree list` shows yours.")
    chosen = [checkout for words, checkout in known if not names or words.intersection(names)]
    pruned = []
    for checkout in chosen:
        try:
            pruned.append(await client.worktrees.prune(checkout, repository, discard=discard))
        except WrongState as error:
            if len(chosen) == 1:
                raise
            note_refusal(error)
    answer(pruned, lambda: checkout_table(pruned), empty="Nothing was pruned.")
    if len(pruned) < len(chosen):
        fail()
