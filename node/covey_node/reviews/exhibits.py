"""A task's change, as a reviewer is shown it."""

import contextlib
import io
from dataclasses import dataclass

from covey.errors import LimitExceeded
from covey.git import CHUNK_BYTES
from covey.limits import MIB
from covey.v1.task_pb2 import Task
from covey_node.reviews import rulings
from covey_node.worktrees.stores import ObjectStore

_MAX_SEARCHED_BYTES = MIB // 2
# Only a file with this word, or with a colour code that could hide it, can hold a line that reads as a verdict.
_SUSPECTS = ("--text", "--no-renames", "-i", "-Gverdict|\x1b")


@dataclass(frozen=True, slots=True)
class Exhibit:
    task: Task
    diffstat: str
    diff: str
    is_cut: bool
    # Its lines that read as an approval, which a reviewer may print along with a file. None if too much to search.
    planted: frozenset[str] | None

    @classmethod
    async def of(cls, store: ObjectStore, task: Task, max_bytes: int) -> "Exhibit":
        span = (task.worktree.base, task.worktree.commit)
        diff, is_cut = await _start_of_diff(store, max_bytes, *span)
        suspects, is_too_much = await _start_of_diff(store, _MAX_SEARCHED_BYTES, *_SUSPECTS, *span)
        planted = frozenset(line[1:].strip() for line in rulings.lines_of(suspects) if rulings.approves(line[1:]))
        return cls(task, await store.diffstat(*span), diff, is_cut, None if is_too_much else planted)

    @property
    def short_commit(self) -> str:
        return self.task.worktree.commit[:12]

    @property
    def may_pose(self) -> bool:
        return self.planted is None or bool(self.planted)

    def has(self, line: str) -> bool:
        return self.planted is None or line in self.planted


async def _start_of_diff(store: ObjectStore, max_bytes: int, *words: str) -> tuple[str, bool]:
    """Also says whether there is more."""
    printed = io.BytesIO()
    with contextlib.suppress(LimitExceeded):
        await store.run("diff", *words, into=printed, max_bytes=max_bytes + CHUNK_BYTES)
    return printed.getvalue()[:max_bytes].decode(errors="replace"), printed.tell() > max_bytes
