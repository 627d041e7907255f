"""Turns what a worker left in its checkout into a commit in the node's store."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from covey.git import BRANCH_PREFIX
from covey.v1.coding_pb2 import Worktree
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees.stores import ObjectStore
from covey_node.worktrees.touched import Touched


class Capture:
    """Of one turn. `last` is the commit that the checkout was made at or last gave, and `check_out` makes another."""

    def __init__(
        self,
        turn: ActiveTurn,
        store: ObjectStore,
        last: str,
        check_out: Callable[[Path], Awaitable[None]],
        max_bytes: int,
    ) -> None:
        self._turn, self._store, self._last, self._check_out, self._max_bytes = turn, store, last, check_out, max_bytes

    async def prepare(self, set_up: Callable[[], Awaitable[None]] | None) -> None:
        """Before each turn. `set_up` is given while the checkout is new, and what it leaves is not work."""
        if set_up:
            await set_up()

    async def take(self) -> tuple[Worktree, list[str]]:
        """Returns the work, with `commit` and `omitted`, and notices about it."""
        turn, base = self._turn, self._turn.assignment.base
        checkout = Touched(turn.workspace, confinement(turn))
        message = turn.row.task.title.replace("\0", "") or turn.task_id
        commit, omitted = await checkout.commit_all(BRANCH_PREFIX + base.name, message)
        await checkout.hand_over(commit, self._store, self._max_bytes)
        return Worktree(commit=commit, omitted=omitted), []
