"""Where a new worktree starts: a commit that a caller has uploaded, or the HEAD of the turn that sends it."""

import re
from collections.abc import Mapping

from covey.errors import GitFailed, InvalidArgument
from covey.git import BRANCH_PREFIX, require_commit_id, too_large
from covey.ids import ID_GLOB, new_id
from covey.v1.coding_pb2 import Base
from covey.v1.worktree_pb2 import BaseWanted, BundlePlace, Chunk
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.ledger import Ledger
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER, Caller
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees import habits, spool
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.touched import Touched

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_MAX_PATH_CHARS = 4096


class Bases:
    def __init__(
        self, node: str, db: Reader, ledger: Ledger, turns: Mapping[int, ActiveTurn], stores: Stores, files: spool.Spool
    ) -> None:
        self._node, self._db, self._ledger, self._turns = node, db, ledger, turns
        self._stores, self._spool = stores, files
        self._uploading = Locks()
        ledger.on_accepted.add(self._accepted, skip_plain=True)
        ledger.on_reopened.add(_reopened)

    async def offer(self, caller: Caller, given: Base) -> BaseWanted:
        if not given.commit:
            return BaseWanted(inherited=self._has_worktree(caller))
        store = await self._stores.open(caller.scope, self._stamped(caller, given))
        if await store.holds(given.commit):
            return BaseWanted(held=True)
        return BaseWanted(haves=await store.haves(), max_bytes=self._stores.max_bytes)

    async def upload(self, caller: Caller, given: Base, chunk: Chunk) -> BundlePlace:
        if chunk.total_bytes > self._stores.max_bytes:
            raise too_large(self._stores.max_bytes)
        store = await self._stores.open(caller.scope, self._stamped(caller, given))
        file = self._spool.path("upload", store.path, chunk.name)
        place = BundlePlace(name=chunk.name, offset=chunk.total_bytes, total_bytes=chunk.total_bytes)
        # Many callers may send the same bundle at once. Each is told where the furthest has got to.
        async with self._uploading(file):
            if not await store.holds(given.commit):
                place.offset = spool.append(file, chunk, chunk.total_bytes)
                if place.offset >= chunk.total_bytes:
                    await spool.unpack(file, chunk.name, store, given.commit)
        return place

    async def settle(self, caller: Caller, given: Base) -> Base | None:
        """The base for the caller's new worktrees, which this node then holds. None if they name none."""
        turn = self._turns.get(caller.turn_of) if caller.turn_of is not None else None
        if turn and (self._has_worktree(caller) or not given.commit):
            base = await self._head_of(turn)
        elif given.commit:
            base = self._stamped(caller, given)
        else:
            return None
        store = await self._stores.open(caller.scope, base)
        if not await store.holds(base.commit):
            raise InvalidArgument(f"{self._node} lacks the base {base.commit}", "Send it first, with UploadBase.")
        await store.require_portable(base.commit)
        return base

    def _has_worktree(self, caller: Caller) -> bool:
        return caller.turn_of is not None and bool(rows.get(self._db, caller.turn_of).task.worktree.branch)

    def _stamped(self, caller: Caller, given: Base) -> Base:
        require_commit_id(given.commit)
        if not given.path.startswith("/") or "\0" in given.path or len(given.path) > _MAX_PATH_CHARS:
            raise InvalidArgument("a base needs the absolute path of its repository")
        deliver = caller.scope == OWNER and caller.in_person
        base = Base(
            path=given.path, commit=given.commit, uncommitted=given.uncommitted, node=self._node, deliver=deliver
        )
        base.habits.CopyFrom(habits.checked(given.habits))
        return base

    async def _head_of(self, turn: ActiveTurn) -> Base:
        own, source = turn.assignment.base, Touched(turn.workspace, confinement(turn))
        base = Base(path=own.path or str(turn.workspace), node=own.node or self._node)
        try:
            base.commit, base.uncommitted = await source.head(), await source.has_changes()
            base.habits.CopyFrom(own.habits if own.commit else await habits.of_workspace(source))
        except GitFailed as error:
            remedy = "Send the task without a worktree."
            raise InvalidArgument(f"your workspace has no commit to start from: {error.message}", remedy) from None
        await source.hand_over(base.commit, await self._stores.open(turn.row.scope, base), self._stores.max_bytes)
        return base

    def _accepted(self, tx: Tx, row: Row) -> None:
        assignment = row.assignment(tx)
        if not assignment.HasField("base"):
            if assignment.spec.worktree:
                raise InvalidArgument(
                    "a worktree needs a base, and the request names none",
                    "Send it from a repository: with `covey task send --worktree`, `covey mcp` or the Python client.",
                )
            return
        base, task = assignment.base, row.task
        is_new = not base.name or assignment.spec.worktree
        if not (base.name or row.sender):
            base.name = _name_for(task.task_id)
        if not _NAME.fullmatch(base.name):
            raise InvalidArgument(f"{base.name[:80]!r} cannot name a worktree")
        require_commit_id(base.commit)
        base.deliver = base.deliver and not row.sender
        row.store_assignment(tx, assignment)
        task.worktree.branch, task.worktree.base = BRANCH_PREFIX + base.name, base.commit
        if base.uncommitted and is_new:
            task.notices.append(f"uncommitted changes were not copied: the worktree starts at {base.commit[:12]}")
        tx.run("INSERT INTO checkout_tasks VALUES (?, ?)", row.seq, base.name)
        self._ledger.save(tx, row)


def _reopened(tx: Tx, row: Row) -> None:
    """A peer's retry brings its assignment anew, and gets no more trust than the first."""
    if not row.sender:
        return
    assignment, work = row.assignment(tx), row.task.worktree
    base = assignment.base
    if (base.name and BRANCH_PREFIX + base.name, base.commit) != (work.branch, work.base):
        raise InvalidArgument("a retry must keep the worktree of its task")
    if base.deliver:
        base.deliver = False
        row.store_assignment(tx, assignment)


def _name_for(task_id: str) -> str:
    """An id that a user chose can come again, from another node or after it was forgotten."""
    if re.fullmatch(ID_GLOB, task_id):
        return task_id
    return f"{re.sub(r'[^a-z0-9]+', '-', task_id.lower())[:40].strip('-') or 'task'}-{new_id()[-6:]}"
