"""Commands that take several tasks. With one id, each prints just what it would without this."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

import click

from covey.client import Client
from covey.errors import CoveyError
from covey.plain import refusal_data
from covey.v1.task_pb2 import Task
from covey_node.cli.kit import fail, note_refusal
from covey_node.cli.options import wants_json
from covey_node.cli.printing import answer, print_bytes, print_json, say
from covey_node.cli.text import Line, apart, bold, dim

T = TypeVar("T")


class Several:
    """An id that names no task is refused before any is acted on. A later refusal does not stop the others."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        # As they were at the start, so that each call can name the attempt that the user meant.
        self.tasks = tasks
        self._refusals: dict[str, CoveyError] = {}

    @classmethod
    async def named(cls, client: Client, task_ids: Sequence[str]) -> "Several":
        found = [await client.get(task_id) for task_id in task_ids]
        return cls(list({task.task_id: task for task in found}.values()))

    async def each(self, act: Callable[[Task], Awaitable[T]], *, newest_first: bool = False) -> dict[str, T]:
        """The results, by id and in the order given."""
        done: dict[str, T] = {}
        for task in sorted(self.tasks, key=lambda task: task.created_at)[:: -1 if newest_first else 1]:
            try:
                done[task.task_id] = await act(task)
            except CoveyError as refusal:
                self._refusals[task.task_id] = refusal
                if task.task_id not in refusal.message:
                    refusal.message = f"{task.task_id}: {refusal.message}"
                note_refusal(refusal)
        return {task.task_id: done[task.task_id] for task in self.tasks if task.task_id in done}

    def record(self, results: Iterable[object]) -> list[object]:
        """For `--json`: an entry for each task, which is its refusal if it had one."""
        rest = iter(results)
        refused = {task_id: refusal_data(error) | {"task_id": task_id} for task_id, error in self._refusals.items()}
        return [refused.get(task.task_id) or next(rest) for task in self.tasks]

    def answer(self, results: Iterable[object], view: Callable[[], Iterable[Line]]) -> None:
        answer(self.record(results), view)
        self.fail_if_refused()

    def fail_if_refused(self) -> None:
        if self._refusals:
            fail()


async def answer_each(
    client: Client,
    task_ids: Sequence[str],
    act: Callable[[str], Awaitable[T]],
    view: Callable[[T], Iterable[Line]],
    *,
    headed: bool = False,
    empty: str = "",
) -> None:
    """`headed` is for a view that does not say whose it is."""
    if len(task_ids) == 1:
        result = await act(task_ids[0])
        answer(result, lambda: view(result), empty=empty)
        return
    several = await Several.named(client, task_ids)
    results = await several.each(lambda task: act(task.task_id))

    def lines() -> list[Line]:
        if headed:
            return apart([_heading(task_id), *(list(view(each)) or [dim(empty)])] for task_id, each in results.items())
        return [line for result in results.values() for line in view(result)]

    several.answer(results.values(), lines)


async def print_each(
    client: Client, task_ids: Sequence[str], read: Callable[[str], Awaitable[bytes]], key: str
) -> None:
    """`print_bytes` for each, under a heading."""
    if len(task_ids) == 1:
        print_bytes(await read(task_ids[0]), key)
        return
    several = await Several.named(client, task_ids)
    results = await several.each(lambda task: read(task.task_id))
    if wants_json():
        texts = ({"task_id": task_id, key: data.decode(errors="replace")} for task_id, data in results.items())
        print_json(several.record(texts))
    else:
        for task_id, data in results.items():
            say(_heading(task_id))
            print_bytes(data if not data or data.endswith(b"\n") else data + b"\n", key)
    several.fail_if_refused()


def only_for_one(task_ids: Sequence[str], **options: object) -> None:
    if len(task_ids) > 1 and (given := [name for name, value in options.items() if value]):
        raise click.UsageError(f"--{given[0]} is for one task.")


def _heading(task_id: str) -> Line:
    return bold(f"==> {task_id} <==")
