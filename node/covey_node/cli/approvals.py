"""Requests for permission or a review on a command line: showing them, and finding the one that is meant."""

import asyncio
import contextlib
import sys
import termios
from collections.abc import AsyncIterator, Sequence

import click

from covey.client import Client
from covey.errors import AmbiguousId, CoveyError, WrongState
from covey.v1.task_pb2 import Attention, Task
from covey.words import ENDINGS, REVIEW
from covey_node.cli.live import changes
from covey_node.cli.printing import is_terminal, note
from covey_node.cli.text import Line
from covey_node.cli.views.task import attention_lines

_SHORT_COMMIT_CHARS = 7


def open_requests(task: Task) -> list[Attention]:
    """Its own, and those of its descendants, candidates and reviewer."""
    return [entry for entry in task.attention if entry.kind in ("approval", REVIEW)]


async def chosen_request(client: Client, task_id: str, request_id: str) -> Attention:
    return request_of(await client.get(task_id), request_id)


def request_of(task: Task, request_id: str) -> Attention:
    matches = [entry for entry in open_requests(task) if _names(request_id, entry)]
    if len(matches) > 1:
        listed = "".join(f"\n  {entry.request_id}  {entry.text}" for entry in matches)
        raise AmbiguousId(f"{task.task_id} has {len(matches)} open requests:{listed}", "Name one with --request.")
    if matches:
        return matches[0]
    if request_id:
        # This record may be a copy that is behind. The executor knows.
        return Attention(task_id=task.task_id, request_id=request_id)
    raise WrongState(f"{task.task_id} is {task.state}, and waits for no answer", "`covey status` shows what does.")


def _names(given: str, entry: Attention) -> bool:
    """A commit may be given as short as git prints it."""
    is_short_commit = entry.kind == REVIEW and len(given) >= _SHORT_COMMIT_CHARS and entry.request_id.startswith(given)
    return is_short_commit or given in ("", entry.request_id)


def confirm(request: Attention) -> None:
    """For a request that was not named: it may not be the one that a person has read. A script is not asked."""
    agrees(attention_lines([request]), "Approve this?")


def agrees(shown: Sequence[Line], question: str) -> bool:
    """False if there is no terminal to ask. A no ends the command."""
    if not (is_terminal(sys.stdin) and is_terminal(sys.stderr)):
        return False
    note(*shown)
    # What was typed before it showed is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return click.confirm(question, abort=True, err=True)


@contextlib.asynccontextmanager
async def telling_requests(client: Client, task: Task) -> AsyncIterator[None]:
    """During a wait, prints each request once, since the task will not end until it is answered."""

    async def tell() -> None:
        told: set[str] = set()
        # If the node is gone, the wait itself says so.
        with contextlib.suppress(CoveyError):
            async for _ in changes(client):
                requests = open_requests(await client.get(task.task_id))
                if new := [entry for entry in requests if entry.request_id not in told]:
                    told.update(entry.request_id for entry in new)
                    # The cursor may stand at the end of a status line or of a piece of the report.
                    note(*[""] * is_terminal(sys.stderr), *attention_lines(new))

    teller = None if task.state in ENDINGS else asyncio.create_task(tell())
    try:
        yield
    finally:
        if teller:
            teller.cancel()
