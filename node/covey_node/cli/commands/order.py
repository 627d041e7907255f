"""`covey order`: work orders and their runs."""

import asyncio
import contextlib
import dataclasses
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from covey.client import Client
from covey.errors import CoveyError, InvalidArgument, NotFound
from covey.orders import RUN_WAIT_S
from covey.plain import as_data, refusal_data
from covey.v1.order_pb2 import FleetReply, Run
from covey_node.cli.inputs import POSITIVE, pairs
from covey_node.cli.kit import Group, connected, fail
from covey_node.cli.live import status_line
from covey_node.cli.options import wants_json
from covey_node.cli.paging import paged, print_list
from covey_node.cli.printing import answer, is_terminal, note, print_bytes
from covey_node.cli.text import Line, dim, table
from covey_node.cli.views import order as views
from covey_node.orders.document import BLANK, parse, read_file

command = Group()

_path = click.Path(path_type=Path)
_labels = click.option(
    "--label", "labels", multiple=True, callback=pairs, metavar="KEY=VALUE", help="On every node whose worker has it."
)
_commands_only = click.option("--commands-only", is_flag=True, help="Give the worker no turns, and only run commands.")
_materials = click.option("--materials", type=_path, metavar="ZIP", help="Unpacked into the workspace's materials/.")
_key = click.option("--key", default="", help="Your own start of its id, which makes repeats safe.")
_worker = click.option("--worker", default="", metavar="NAME[@NODE]")


@command.command()
def new() -> None:
    """Print a blank order."""
    answer({"text": BLANK}, BLANK.splitlines)


@command.command()
@click.argument("file", type=_path)
@_materials
@_commands_only
def check(file: Path, materials: Path | None, commands_only: bool) -> None:
    """Read an order without a node, and show what it will run."""
    document = parse(read_file(file))
    if commands_only:
        document.require_commands()
    if materials:
        from covey_node.orders.materials import check as check_materials

        check_materials(materials)
    answer(dataclasses.asdict(document), lambda: views.document_view(document))


@command.command()
@click.argument("file", type=_path)
@click.option("--worker", required=True, metavar="NAME[@NODE]")
@_materials
@_commands_only
@_labels
@_key
@connected
async def add(client: Client, /, file: Path, worker: str, labels: dict[str, str], **options: Any) -> None:
    """Add an order, and print its id. For admins."""
    # Read here too, since a refusal on the wire has room for only so many faults.
    parse(text := read_file(file))
    if labels:
        _show_fleet(await client.orders.add_to_fleet(text, worker, labels, file_name=file.name, **options))
    else:
        order = await client.orders.add(text, worker, file_name=file.name, **options)
        answer(order, lambda: [order.id])


@command.command("list")
@_worker
@click.option("--file", "file_name", default="", metavar="TEXT", help="A part of the file's name.")
@click.option("--title", default="", metavar="TEXT", help="A part of the title.")
@click.option("--id", default="", metavar="TEXT", help="A part of the id.")
@paged
@connected
async def list_orders(client: Client, /, **options: Any) -> None:
    """List the orders of your workers on all nodes, newest first."""
    empty = "No orders. `covey order new` prints a blank one."
    await print_list(client.orders.list, lambda page: page.orders, views.order_table, empty, **options)


@command.command()
@click.argument("given_id", metavar="ID|RUN")
@click.option("--wait", is_flag=True, help="Follow a run to its end. Exit 1 unless it is done.")
@connected
async def show(client: Client, given_id: str, wait: bool) -> None:
    """Show an order, or a run with its steps."""
    try:
        run = await client.orders.get_run(given_id)
    except NotFound:
        if wait:
            raise
        order = await client.orders.get(given_id)
        answer(order, lambda: views.order_view(order, parse(order.text)))
    else:
        if wait:
            await _follow(client, run)
        else:
            _show_run(run)


@command.command()
@click.argument("order_id", metavar="ID")
@click.option("--wait", is_flag=True, help="Follow it to its end. Exit 1 unless it is done.")
@_commands_only
@_labels
@_key
@connected
async def start(client: Client, /, order_id: str, wait: bool, labels: dict[str, str], **options: Any) -> None:
    """Start a run, and print its id."""
    if labels:
        reply = await client.orders.start_on_fleet(order_id, labels, **options)
        for each in reply.answers:
            if wait and each.HasField("run"):
                each.run.CopyFrom(await client.orders.wait(each.run.id))
        _show_fleet(reply)
        return
    run = await client.orders.start(order_id, **options)
    if wait:
        await _follow(client, run)
    else:
        answer(run, lambda: [run.id])


@command.command()
@click.argument("run_id", metavar="RUN")
@click.option("--wait", is_flag=True, help="Wait for its result. Exit 1 unless it is done.")
@connected
async def stop(client: Client, run_id: str, wait: bool) -> None:
    """End a run's cycles. Final Verification and the outputs still decide its result."""
    run = await client.orders.stop(run_id)
    if wait:
        await _follow(client, run)
    else:
        answer(
            run, lambda: [f"Stopping {run.id}." if run.status == "running" else f"{run.id} had ended: {run.status}."]
        )


@command.command()
@_worker
@click.option("--status", type=click.Choice(["running", "done", "failed"]))
@click.option("--starter", "started_by", default="", metavar="USER")
@click.option("--id", default="", metavar="TEXT", help="A part of the run's id, or of its order's.")
@click.option("--name", default="", metavar="TEXT", help="A part of the order's title.")
@paged
@connected
async def runs(client: Client, /, **options: Any) -> None:
    """List the runs of your workers on all nodes, newest first."""
    await print_list(client.orders.runs, lambda page: page.runs, views.run_table, "No runs.", **options)


@command.command()
@click.argument("run_id", metavar="RUN")
@click.option("--step", type=POSITIVE, metavar="NUMBER", help="Only this row of `covey order show RUN`.")
@connected
async def log(client: Client, run_id: str, step: int | None) -> None:
    """Print a run's commands and what they printed."""
    if wants_json() or is_terminal(sys.stdout):
        await client.orders.download(run_id, whole := io.BytesIO(), step_number=step or 0)
        print_bytes(whole.getvalue(), "log", id=run_id)
    else:
        await client.orders.download(run_id, sys.stdout.buffer, step_number=step or 0)


@command.command()
@click.argument("run_id", metavar="RUN")
@click.argument("outputs", metavar="[OUTPUT]...", nargs=-1)
@click.option("--to", "folder", type=_path, metavar="DIR", help="By default a folder named after the run.")
@connected
async def download(client: Client, run_id: str, outputs: Sequence[str], folder: Path | None) -> None:
    """Save the named outputs, or else all that the run wrote and its log."""
    run = await client.orders.get_run(run_id)
    folder = folder or Path(run.id.replace("/", "_"))
    wanted = outputs or [*(output.path for output in run.outputs if output.state == "written"), ""]
    saved = [await _save(client, run, output, folder) for output in wanted]
    answer(saved, lambda: saved)


@command.command()
@click.argument("order_id", metavar="ID")
@connected
async def delete(client: Client, order_id: str) -> None:
    """Delete an order. Its runs, logs and outputs stay. For admins."""
    order = await client.orders.delete(order_id)
    answer(order, lambda: [f"Deleted {order.id}."])


async def _save(client: Client, run: Run, output: str, folder: Path) -> str:
    """A download that breaks off leaves no file, and replaces none."""
    if Path(output).is_absolute() or ".." in Path(output).parts:
        raise InvalidArgument(f"{output!r} is no path inside a workspace")
    file = folder / (output or "run.log")
    draft = file.with_name(f".{file.name[:50]}.part")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with await asyncio.to_thread(draft.open, "wb") as into:
            await client.orders.download(run.id, into, output=output)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return str(file)


def _show_run(run: Run) -> None:
    answer(run, lambda: views.run_view(run))


async def _follow(client: Client, run: Run) -> None:
    live, told = is_terminal(sys.stderr) and not wants_json(), 0
    run = await client.orders.get_run(run.id)
    with status_line() if live else contextlib.nullcontext(lambda _: None) as draw:
        while run.status == "running":
            draw(views.progress_line(run))
            if not (live or wants_json()) and run.history and run.history[-1].number > told:
                told = run.history[-1].number
                note(dim(f"{run.id}: {views.place(run)}"))
            run = await client.orders.get_run(run.id, after_revision=run.revision, wait_s=RUN_WAIT_S)
    _show_run(run)
    if run.status != "done":
        fail()


def _show_fleet(reply: FleetReply) -> None:
    records: list[dict[str, object]] = []
    rows: list[tuple[Line, ...]] = []
    for each in reply.answers:
        if each.HasField("refusal"):
            refusal = each.refusal
            records.append(refusal_data(CoveyError.from_refusal(refusal)) | {"node": each.node})
            rows.append((each.node, "", views.status("failed"), f"{refusal.code}: {refusal.message}"))
        elif each.HasField("run"):
            records.append(as_data(each.run))
            rows.append((each.node, each.run.id, views.status(each.run.status), each.run.reason))
        else:
            records.append(as_data(each.order))
            rows.append((each.node, each.order.id, "added", ""))
    answer(records, lambda: table(rows))
    if any(each.HasField("refusal") or each.run.status not in ("", "running", "done") for each in reply.answers):
        fail()
