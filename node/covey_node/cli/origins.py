"""`--origin`, and what a command says once it has handed work over."""

from collections.abc import Sequence

import click

from covey.v1.task_pb2 import Task
from covey_node.cli.printing import note
from covey_node.cli.text import Styled, some

origin_option = click.option(
    "--origin",
    default="",
    metavar="NODE",
    help="Hand the work over to a node that stays on, so that this one may close.",
)


def tell_of_handover(tasks: Sequence[Task]) -> None:
    if not (handed := [task for task in tasks if task.origin != task.root_node and not task.parent_id]):
        return
    origin, home = handed[0].origin, handed[0].root_node
    if staying := [task.task_id for task in handed if task.needs_root]:
        note(Styled(f"Handed over to {origin}, but {home} is still needed for {some(staying)}.", "yellow"))
    else:
        note(f"Handed over to {origin}. {home} is no longer needed, and may close.")
