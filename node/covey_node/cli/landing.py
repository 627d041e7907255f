"""Showing landings on a command line, and waiting for them."""

from collections.abc import Sequence

import click

from covey.client import Client
from covey.v1.landing_pb2 import LandingList
from covey.words import LandingState
from covey_node.cli.kit import fail
from covey_node.cli.paging import note_unreachable
from covey_node.cli.printing import advise, answer, note
from covey_node.cli.text import Line, Styled, dim, table, word

push_option = click.option(
    "--push", default="", metavar="REMOTE", help="Wait, and then push the branch with your own git. It never forces."
)


def require_landing(push: str, lands: object) -> None:
    if push and not lands:
        raise click.UsageError("--push pushes what has landed, so it needs --land.")


class Telling:
    """Says once what holds each entry up."""

    def __init__(self) -> None:
        self.awaited, self._told = set[str](), set[tuple[str, str]]()

    def __call__(self, listed: LandingList) -> None:
        # This very wait is about to move those branches.
        moved = {queue.id for queue in listed.queues if not queue.obstacle}
        for entry in (entry for entry in listed.landings if not entry.ended_at):
            self.awaited.add(entry.name)
            is_news = entry.reason and (entry.name, entry.reason) not in self._told
            if is_news and not (entry.state == LandingState.PASSED and entry.queue_id in moved):
                self._told.add((entry.name, entry.reason))
                advise([word(entry.state), f"  {entry.name}: ", dim(entry.reason)])


def show_landings(listed: LandingList) -> None:
    answer(listed, lambda: landing_table(listed), empty="Nothing is on its way to a branch.")
    note_unreachable(listed.unreachable)


async def wait_for_landings(client: Client, names: Sequence[str], queue_id: int, push: str) -> None:
    show_landings(listed := await landed(client, names, queue_id))
    await conclude(client, listed, push)


async def see_through(client: Client, task_id: str, push: str) -> None:
    """After a task's own ending has been shown."""
    listed = await landed(client, [task_id])
    note(*landing_table(listed))
    await conclude(client, listed, push)


async def landed(client: Client, names: Sequence[str], queue_id: int = 0) -> LandingList:
    listed = await client.landings.wait(names, queue_id=queue_id, on_change=(telling := Telling()))
    if names:
        return listed
    # A queue's own list has only those that ended last.
    if telling.awaited:
        return await client.landings.wait(sorted(telling.awaited), queue_id=queue_id)
    return LandingList(queues=listed.queues)


async def conclude(client: Client, listed: LandingList, push: str) -> None:
    if push:
        await client.landings.push(listed, push)
    if any(entry.state == LandingState.LEFT_OUT for entry in listed.landings):
        fail()


def landing_table(listed: LandingList) -> list[Line]:
    branches = {queue.id: queue.tip.branch for queue in listed.queues}
    rows = [
        (
            entry.name,
            word(entry.state),
            branches[entry.queue_id],
            dim(entry.landed_as[:12]),
            str(entry.rounds or ""),
            Styled(entry.reason or entry.message.partition("\n")[0], elastic=True),
        )
        for entry in listed.landings
    ]
    actions = dict.fromkeys(entry.action for entry in listed.landings if entry.action)
    return [
        *table(rows, ("name", "state", "into", "commit", "repairs", "note")),
        *(["Next: ", each] for each in actions),
    ]
