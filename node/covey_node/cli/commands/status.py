"""`covey status`: one screen on how things stand for the caller."""

from collections.abc import Mapping

import click

from covey.client import Client
from covey.v1.node_pb2 import Status
from covey_node.cli import live
from covey_node.cli.kit import Command, connected
from covey_node.cli.printing import answer
from covey_node.cli.text import Cell, Line, Styled, bold, dim, fields, some, word
from covey_node.cli.views.task import attention_lines, task_table
from covey_node.cli.views.watcher import notification_lines
from covey_node.cli.views.worker import occupant_lines


@click.command(cls=Command)
@click.option("--watch", is_flag=True, help="Keep it current until Ctrl-C.")
@connected
async def command(client: Client, watch: bool) -> None:
    if watch:
        await live.watch(client, client.status, _view)
    else:
        status = await client.status()
        answer(status, lambda: _view(status))


def _view(status: Status) -> list[Line]:
    linked = [peer.name for peer in status.peers if peer.connected]
    peers: list[Line] = [[word("connected"), f" {some(linked)}"]] if linked else []
    if lost := [peer.name for peer in status.peers if not peer.connected and not peer.external]:
        peers.append([word("unreachable"), f" {some(lost)}"])
    listeners = ", ".join(f"{name} {address}" for name, address in sorted(status.listeners.items()))
    is_busy = status.occupants or status.workers.get("busy")
    lines: list[Line] = [
        [bold(f"Node {status.node}"), dim(f" · covey {status.version} · you are {status.user or 'nobody'}")],
        *fields(
            {
                "short of": [word("blocked", ", ".join(status.short_of))] if status.short_of else "",
                "tasks": [_tally(status.open_tasks) or dim("none of yours open" if is_busy else "none open")],
                "workers": [_tally(status.workers) or dim("none")],
                "paused": Styled(some(status.paused_workers), "yellow") if status.paused_workers else "",
                "watchers": f"{status.open_watchers:,} open" if status.open_watchers else "",
                "peers": peers or dim("none"),
                "founder": status.founder if status.peers else "",
                "standby": status.standby,
                "listens": listeners,
            }
        ),
    ]
    if status.attention:
        lines += ["", bold("Needs you"), *fields({"": attention_lines(status.attention)})]
    lines += occupant_lines(status.occupants, status.occupant_count - len(status.occupants))
    if status.set_aside:
        names = some([f"{entry.kind} {entry.name}" for entry in status.set_aside])
        lines += ["", bold("Set aside"), *fields({"": [names, dim("`covey doctor` says why, and what to do.")]})]
    if status.notifications:
        lines += ["", bold("Notifications"), *fields({"": notification_lines(status.notifications)})]
    if status.recent:
        lines += ["", bold("Recent"), *task_table(status.recent, indent="  ")]
    return lines


def _tally(by_state: Mapping[str, int]) -> list[Cell]:
    cells: list[Cell] = []
    for state, number in sorted(by_state.items()):
        if number:
            cells += [", ", word(state, f"{number:,} {state}")]
    return cells[1:]
