"""`covey task output`: a report, whole or by the page."""

from functools import partial

import click

from covey.client import Client
from covey.limits import PAGE_CHARS
from covey.plain import as_data
from covey_node.cli.commands.task import task_ids_argument
from covey_node.cli.inputs import POSITIVE, UINT32_MAX
from covey_node.cli.kit import Group, connected
from covey_node.cli.options import wants_json
from covey_node.cli.printing import note, print_json, print_report
from covey_node.cli.several import answer_each, only_for_one, print_each
from covey_node.cli.text import dim
from covey_node.cli.waiting import copy_report

command = Group()


@command.command()
@task_ids_argument
@click.option(
    "--page",
    type=click.IntRange(1, UINT32_MAX // PAGE_CHARS),
    metavar="N",
    help=f"Only this page of {PAGE_CHARS:,} characters; the first is 1.",
)
@click.option("--offset", type=click.IntRange(0, UINT32_MAX), metavar="N", help="One page from this character.")
@click.option("--follow", is_flag=True, help="Go on printing until the task ends.")
@click.option("--attempt", type=POSITIVE, metavar="N", help="The report of this attempt. [default: the current one]")
@connected
async def output(
    client: Client, task_ids: tuple[str, ...], page: int | None, offset: int | None, follow: bool, attempt: int | None
) -> None:
    """Print a task's whole report."""
    if (page is not None) + (offset is not None) + follow > 1:
        raise click.UsageError("Give only one of --page, --offset and --follow.")
    only_for_one(task_ids, page=page, offset=offset is not None, follow=follow)
    task_id, attempt = task_ids[0], attempt or 0
    if page is not None:
        offset = (page - 1) * PAGE_CHARS
    if offset is not None:
        await _print_page(client, task_id, offset, attempt)
    elif wants_json():
        await answer_each(client, task_ids, partial(_whole_record, client, attempt, follow), lambda _: ())
    elif len(task_ids) > 1:
        await print_each(client, task_ids, partial(_whole_text, client, attempt), "text")
    else:
        await copy_report(client, task_id, live=follow, attempt=attempt)


async def _whole_record(client: Client, attempt: int, follow: bool, task_id: str) -> object:
    part = await client.output_page(task_id, attempt=attempt)
    texts = [part.text]
    while not part.done and (follow or part.next_offset < part.total_chars):
        part = await client.output_page(part.task_id, part.next_offset, wait=follow, attempt=part.attempt)
        texts.append(part.text)
    return as_data(part) | {"text": "".join(texts)}


async def _whole_text(client: Client, attempt: int, task_id: str) -> bytes:
    return (await client.output(task_id, attempt=attempt)).encode()


async def _print_page(client: Client, task_id: str, offset: int, attempt: int) -> None:
    page = await client.output_page(task_id, offset, attempt=attempt)
    if wants_json():
        print_json(page)
        return
    print_report(page.text)
    if page.next_offset < page.total_chars:
        pages, rest = divmod(page.next_offset, PAGE_CHARS)
        onward = f"--offset {page.next_offset}" if rest else f"--page {pages + 1}"
        note(dim(f"{page.total_chars - page.next_offset:,} more characters: go on with {onward}"))
    elif not page.text:
        note(dim(f"The report has {page.total_chars:,} characters{'' if page.done else ' so far'}."))
