"""Tells the user's commits in a worker's `workspace` from the workers', by whether HEAD moved during a turn."""

import os
from collections import Counter
from functools import partial
from typing import NamedTuple

from covey.errors import GitFailed, InvalidArgument
from covey.shortage import raise_if_shortage
from covey_node.checks import declared
from covey_node.store.database import Store
from covey_node.store.transaction import Reader
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn, Runner
from covey_node.worktrees.heads import head_of
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.touched import Touched


class Head(NamedTuple):
    """The columns are described in store/migrations/002/declared.sql."""

    commit_id: str = ""
    checks: str = ""
    fault: str = ""
    left_at: str = ""


def find(db: Reader, workspace: str) -> Head | None:
    found = db.one(f"SELECT {', '.join(Head._fields)} FROM workspace_heads WHERE workspace = ?", _key(workspace))
    return Head._make(found) if found else None


class WorkspaceHeads:
    def __init__(self, store: Store) -> None:
        self._store, self._turns, self._looking = store, Counter[str](), Locks()

    async def around(self, turn: ActiveTurn, run: Runner) -> None:
        """Turns that overlap count as one, since any of them may have moved HEAD."""
        workspace, has_begun = os.path.realpath(turn.workspace), False
        try:
            with turn.clock_stopped():
                async with self._looking(workspace):
                    if not self._turns[workspace] and _is_a_repository(turn):
                        await self._put(workspace, await self._before(turn, workspace))
                    self._turns[workspace] += 1
                    has_begun = True
            await run(turn)
        finally:
            if has_begun:
                self._turns -= Counter([workspace])
                if _is_a_repository(turn):
                    with turn.clock_stopped():
                        await turn.outlasted(partial(self._after, turn, workspace))

    async def _before(self, turn: ActiveTurn, workspace: str) -> Head:
        known, head = find(self._store.reader, workspace), await head_of(turn)
        if not head or (known and known.left_at in ("", head)):
            return (known or Head())._replace(left_at="")
        try:
            return Head(head, await declared.text_at(Touched(turn.workspace, confinement(turn)), head))
        except GitFailed as error:
            raise_if_shortage(error)
            return Head()
        except InvalidArgument as error:
            return Head(head, fault=error.message)

    async def _after(self, turn: ActiveTurn, workspace: str) -> None:
        async with self._looking(workspace):
            if not self._turns[workspace]:
                known = find(self._store.reader, workspace) or Head()
                await self._put(workspace, known._replace(left_at=await head_of(turn)))

    async def _put(self, workspace: str, head: Head) -> None:
        sql = "REPLACE INTO workspace_heads VALUES (?, ?, ?, ?, ?)"
        await self._store.write_until_stored(lambda tx: tx.run(sql, _key(workspace), *head))


def _is_a_repository(turn: ActiveTurn) -> bool:
    return os.path.lexists(turn.workspace / ".git")


def _key(workspace: str) -> str:
    return os.fsencode(os.path.realpath(workspace)).decode(errors="backslashreplace")
