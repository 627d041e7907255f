"""Gives a new base its repository's checks, from nothing that the worker who sends it could have written."""

import io
import os
import re
from pathlib import Path, PurePosixPath

from covey.errors import GitFailed, InvalidArgument
from covey.git import Repository
from covey.v1.coding_pb2 import Base
from covey_node.checks import declared
from covey_node.checks.declared import FILE
from covey_node.checks.rolls import listed
from covey_node.store.database import Store
from covey_node.tasks import rows
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees.stores import ObjectStore
from covey_node.worktrees.touched import Touched

_NO_EFFECT = f"`readable` and `cache` in {FILE} have no effect: only a node's settings open its sandbox"
_NOT_THE_USERS = f"the checks in {FILE} do not apply: a worker sent this task, and could have written them"


class Sourcing:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def settle(self, objects: ObjectStore, base: Base, turn: ActiveTurn | None) -> None:
        """`turn` is the one that sends the task, if no user does."""
        if not turn:
            base.checks = await text_at(objects, base.commit)
            base.notices.extend({_NO_EFFECT for check in declared.parse(base.checks) if check.readable or check.cache})
            if missing := await _missing_tests(objects, base):
                base.notices.append(f"`base_tests` in {FILE} names {listed(missing)}, which the commit does not have")
        elif turn.assignment.base.commit:
            own = turn.assignment.base
            base.checks, base.tests_from = own.checks, own.checks and (own.tests_from or own.commit)
        elif (noted := self._noted(turn, base)) is not None:
            base.checks = noted
        elif await objects.run("ls-tree", base.commit, "--", FILE):
            base.notices.append(_NOT_THE_USERS)

    async def note(self, turn: ActiveTurn) -> None:
        """Before a user's task begins in a workspace that is no worktree: the checks for the worktrees sent from it."""
        row, workspace = turn.row, os.path.realpath(turn.workspace)
        is_first = turn.attempt in (1, turn.assignment.moved_in) and turn.number == 1 and not row.task.parent_id
        if not (is_first and os.path.lexists(Path(workspace, FILE))):
            return
        text = fault = ""
        try:
            text = await text_at(Touched(turn.workspace, confinement(turn)), "HEAD")
        except GitFailed:
            return
        except InvalidArgument as error:
            fault = error.message
        sql, values = "INSERT OR IGNORE INTO workspace_checks VALUES (?, ?, ?, ?)", (workspace, text, fault)
        await self._store.write_until_stored(lambda tx: tx.run(sql, row.seq, *values))

    def _noted(self, turn: ActiveTurn, base: Base) -> str | None:
        db, root = self._store.reader, turn.row
        while root.parent is not None:
            root = rows.get(db, root.parent)
        sql = "SELECT text, fault FROM workspace_checks WHERE task = ? AND workspace = ?"
        if not (found := db.one(sql, root.seq, os.path.realpath(base.path))):
            return None
        if found[1]:
            raise declared.refusal(found[1])
        return str(found[0])


async def _missing_tests(objects: ObjectStore, base: Base) -> list[str]:
    """A slip of the pen would leave the tests unguarded."""
    named = {str(PurePosixPath(pattern)) for check in declared.parse(base.checks) for pattern in check.base_tests}
    if not (paths := sorted(path for path in named if re.fullmatch(r"[\w./ -]{1,200}", path) and path != ".")):
        return []
    found = await objects.run("ls-tree", "-t", "-z", "--name-only", "--full-tree", base.commit, "--", *paths)
    return [repr(path) for path in paths if path not in found.split("\0")]


async def text_at(repository: Repository, commit: str) -> str:
    if not (facts := (await repository.run("ls-tree", "--long", "--full-tree", commit, "--", FILE)).split()):
        return ""
    mode, _, blob, size_bytes, _ = facts
    if not mode.startswith("100"):
        raise declared.refusal(f"{FILE}: must be a file, not a link or a folder")
    declared.require_small(int(size_bytes))
    await repository.run("cat-file", "blob", blob, into=(content := io.BytesIO()))
    return declared.text_of(content.getvalue())
