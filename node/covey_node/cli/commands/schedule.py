"""`covey schedule`: the tasks that a node sends by itself."""

from collections.abc import Sequence

from covey.client import Client
from covey_node.cli.kit import Group, connected
from covey_node.cli.printing import answer
from covey_node.cli.text import Line, Styled, dim, moment, table

command = Group()


@command.command("list")
@connected
async def list_schedules(client: Client) -> None:
    """List the schedules, with their next and last ticks."""
    schedules = await client.schedules.list()
    rows: list[Sequence[Line]] = [
        (
            each.name,
            [each.cron, dim(f" {each.timezone}")],
            each.worker or f"order {each.order}",
            each.user,
            moment(each.next_tick_at) if each.enabled else dim("off"),
            f"{moment(each.last_tick_at)} {each.last_tick}".strip(),
            Styled(each.reason, "red", elastic=True) if each.reason else each.last_task_id,
        )
        for each in schedules
    ]
    header = ("name", "when", "worker", "user", "next", "last", "last task")
    answer(schedules, lambda: table(rows, header), empty="No schedules. They go in covey.toml, as [schedules.NAME].")
