"""Where a new worktree starts: a commit that a caller has uploaded, or the HEAD of the turn that sends it."""

import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from covey import outlines
from covey.errors import GitFailed, InvalidArgument
from covey.git import BRANCH_PREFIX, SUBMODULE, require_commit_id, too_large
from covey.habits import checked
from covey.ids import ID_GLOB, new_id
from covey.starts import commits_named
from covey.v1.coding_pb2 import Base, Move, Worktree
from covey.v1.mesh_pb2 import Assignment
from covey.v1.outline_pb2 import Lack, Outline, Ref
from covey.v1.worktree_pb2 import BaseWanted, BundlePlace, Chunk
from covey_node import spool
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER, Caller
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees import conflicts, lacks
from covey_node.worktrees.capture import head_for_child
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.stores import ObjectStore, Stores
from covey_node.worktrees.touched import Touched

NO_REFS = (
    "the checkout has none of your tags and branches, nor your own ignore rules and filters, since a client or node of "
    "an older Covey had a part in it: read the branch before you merge it"
)

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_MAX_PATH_CHARS = 4096


class Bases:
    # Gives a new base its `checks`, or refuses it. The turn is the one that sends it, if no user does.
    settle_checks: Callable[[ObjectStore, Base, ActiveTurn | None], Awaitable[None]]

    def __init__(
        self,
        node: str,
        db: Reader,
        lifecycle: Lifecycle,
        turns: Mapping[int, ActiveTurn],
        stores: Stores,
        files: spool.Spool,
    ) -> None:
        self._node, self._db, self._lifecycle, self._turns = node, db, lifecycle, turns
        self._stores, self._spool = stores, files
        self._uploading = Locks()

    async def offer(self, caller: Caller, given: Base) -> BaseWanted:
        if not given.commit:
            return BaseWanted(inherited=self._has_worktree(caller), lack=Lack())
        store = await self._stores.open(caller.scope, self._stamped(caller, given))
        if (lack := await lacks.of(store, given)) is None:
            return BaseWanted(held=True, lack=Lack())
        return BaseWanted(lack=lack, haves=await lacks.haves_for(store, given, lack), max_bytes=self._stores.max_bytes)

    async def upload(self, caller: Caller, given: Base, chunk: Chunk) -> BundlePlace:
        if chunk.total_bytes > self._stores.max_bytes:
            raise too_large(self._stores.max_bytes)
        store = await self._stores.open(caller.scope, self._stamped(caller, given))
        if given.outline not in ("", chunk.name) and not store.outline_file(given).exists():
            raise InvalidArgument("a base's outline must be sent before its bundles")
        if not re.fullmatch(r"[0-9a-f]{64}", chunk.name):
            raise InvalidArgument("a chunk must be named by its bundle's SHA-256")
        upload = self._spool.upload("upload", store.path, chunk.name)
        place = BundlePlace(name=chunk.name, offset=chunk.total_bytes, total_bytes=chunk.total_bytes)
        # Many callers may send the same bundle at once. Each is told where the furthest has got to.
        async with self._uploading(upload.whole):
            if not lacks.is_none(store, given):
                place.offset = await upload.add(chunk.offset, chunk.data, chunk.total_bytes)
                if place.offset >= chunk.total_bytes:
                    await spool.unpack(upload, chunk.name, partial(lacks.take, store, given, chunk.name))
                    await lacks.of(store, given)
        return place

    async def settle(self, caller: Caller, given: Base, *, checks: str = "") -> Base | None:
        """The base for the caller's new worktrees, which this node then holds. None if they name none.

        `checks` takes the place of its commit's own.
        """
        turn = self._turns.get(caller.turn_of) if caller.turn_of is not None else None
        if turn and (self._has_worktree(caller) or not given.commit):
            base = await self._head_of(turn, given.path, given.ref)
        elif given.commit:
            base = self._stamped(caller, given)
        else:
            return None
        store = await self._stores.open(caller.scope, base)
        if await lacks.of(store, base) is not None:
            raise InvalidArgument(f"{self._node} lacks the base {base.commit}", "Send it first, with UploadBase.")
        if not base.outline:
            await _require_plain(store, base.commit)
        base.needs = outlines.needs_of(base.folder, store.outline(base))
        base.max_bundle_bytes = min(base.max_bundle_bytes or self._stores.max_bytes, self._stores.max_bytes)
        base.roots[:] = await store.roots(base.commit)
        base.users_commit = "" if caller.turn_of is not None else base.commit
        if checks:
            base.checks = checks
        else:
            await self.settle_checks(store, base, turn)
        return base

    async def at(self, scope: str, base: Base, commit: str, conflicting: Sequence[str] = ()) -> Base:
        """A new checkout's base: that of earlier work, at a commit which this node holds whole beside it."""
        store, moved = await self._stores.open(scope, base), Base.FromString(base.SerializeToString())
        moved.commit, moved.name, moved.uncommitted = commit, "", False
        moved.sent, moved.conflicts, moved.needs = base.sent or base.commit, conflicts.named(conflicting), ""
        moved.generation, moved.resumes_at = 0, ""
        moved.ClearField("move")
        if base.outline:
            outline = store.outline(base)
            outline.parts[0].commit = commit
            await self._follow(outline, store, None)
            moved.outline, data = outlines.file_of(outline)
            store.put_outline(moved, data)
            moved.needs = outlines.needs_of(moved.folder, outline)
        moved.needs = moved.needs or (moved.conflicts and "a conflict to resolve")
        return moved

    async def moved(
        self, scope: str, base: Base, onto: str, *, start: str, replaces: str, conflicting: Sequence[str] = ()
    ) -> Base:
        """For a follow-up that puts its checkout on the commit `onto`, which this node holds whole.

        With `base` from the assignment of the checkout's last task, and `work` as that task's `worktree`:

            merged = await merging.replay(store, onto, work.base, work.commit)
            start = await merging.commit(store, merged.tree, [onto], message, base.habits)
            new = await bases.moved(scope, base, onto, start=start, replaces=work.commit, conflicting=merged.conflicts)
            notes = [why, conflicts.note_on(new)] if new.conflicts else [why]
            intake.accept(tx, caller, task_id, TaskSpec(follows=..., prompt=...), base=new, notes=notes)

        The turn runs in the same folder and session, at `start`. Its `worktree.base` is `onto`, and so is that of
        every later follow-up of any task in that checkout. See `moving.py` for the executor's part.
        """
        await (await self._stores.open(scope, base)).keep([onto, start])
        moved = await self.at(scope, base, onto, conflicting)
        moved.name, moved.needs = base.name, moved.needs or "a move to a new base"
        moved.tests_from, moved.by_worker = "", False
        moved.move.CopyFrom(Move(start=start, replaces=replaces))
        return moved

    def _has_worktree(self, caller: Caller) -> bool:
        return caller.turn_of is not None and bool(rows.get(self._db, caller.turn_of).task.worktree.branch)

    def _stamped(self, caller: Caller, given: Base) -> Base:
        if not given.path.startswith("/") or "\0" in given.path or len(given.path) > _MAX_PATH_CHARS:
            raise InvalidArgument("a base needs the absolute path of its repository")
        deliver, node = caller.scope == OWNER and caller.in_person, caller.forwarded_by or self._node
        base = Base(path=given.path, commit=given.commit, uncommitted=given.uncommitted, node=node, deliver=deliver)
        base.folder, base.outline, base.cut = given.folder, given.outline, given.cut
        base.ref, base.dirty, base.sent = given.ref, given.dirty, given.sent
        base.branch = given.branch if caller.in_person else ""
        base.notices.extend(given.notices)
        require_sound(base)
        base.habits.CopyFrom(checked(given.habits))
        return base

    async def _head_of(self, turn: ActiveTurn, sent_from: str, ref: str) -> Base:
        """Or the commit that `ref` names there, if it does."""
        open_at = partial(Touched, confinement=confinement(turn))
        try:
            commit = (await commits_named(open_at(turn.workspace), [ref])).get(ref, "")
            if turn.assignment.base.commit:
                base = await self._of_worktree(turn, open_at, commit)
                base.ref = commit and ref
            elif commit:
                raise InvalidArgument(f"this turn has no worktree, so only `covey task send` can start at {ref}")
            else:
                base = await self._of_workspace(turn, open_at)
        except GitFailed as error:
            remedy = "Send the task without a worktree."
            raise InvalidArgument(f"your workspace has no commit to start from: {error.message}", remedy) from None
        top, place = Path(os.path.realpath(turn.workspace)), Path(os.path.normpath(sent_from))
        if place.is_relative_to(top):
            base.folder = "/".join(place.relative_to(top).parts)
        return base

    async def _of_workspace(self, turn: ActiveTurn, open_at: Callable[[Path], Touched]) -> Base:
        async def supply(survey: outlines.Survey) -> None:
            base, before = survey.base, None
            base.path, base.node = str(turn.workspace), self._node
            store = await self._stores.open(turn.row.scope, base)
            while (lack := await lacks.of(store, base)) is not None and lack != before:
                with tempfile.TemporaryFile(dir=store.path) as file:
                    await survey.write(
                        before := lack, await lacks.haves_for(store, base, lack), file, self._stores.max_bytes
                    )
                    await lacks.take(store, base, base.outline if lack.outline else "", file)

        survey = await outlines.send(turn.workspace, open_at, supply)
        survey.base.habits.CopyFrom(await open_at(turn.workspace).habits())
        return survey.base

    async def _of_worktree(self, turn: ActiveTurn, open_at: Callable[[Path], Touched], named: str) -> Base:
        """The refs are those that the user sent, whatever the worker has done to its own, and the turn's branch."""
        own, source = turn.assignment.base, open_at(turn.workspace)
        base = Base(path=own.path, node=own.node, folder=own.folder, cut=own.cut, habits=own.habits)
        base.max_bundle_bytes, base.sent = own.max_bundle_bytes, own.sent or own.commit
        store = await self._stores.open(turn.row.scope, own)
        max_bytes = min(self._stores.max_bytes, own.max_bundle_bytes or self._stores.max_bytes)
        base.commit = await head_for_child(turn, store, max_bytes, named)
        base.uncommitted = not named and await source.has_changes()
        await source.copy_to(base.commit, store, self._stores.max_bytes)
        if own.outline:
            outline, branch = store.outline(own), f"refs/heads/{BRANCH_PREFIX}{own.name}".encode()
            refs = [ref for ref in outline.parts[0].refs if not branch.startswith(ref.name + b"/")]
            outline.parts[0].ClearField("refs")
            outline.parts[0].refs.extend(refs if named else [*refs, Ref(name=branch, id=base.commit)])
            outline.parts[0].commit = base.commit
            await self._follow(outline, store, lambda path: open_at(turn.workspace / path))
            base.outline, data = outlines.file_of(outline)
            store.put_outline(base, data)
        return base

    async def _follow(self, outline: Outline, store: ObjectStore, open_at: Callable[[str], Touched] | None) -> None:
        """Brings an outline's submodules and LFS objects up to its new commit."""
        if not (outline.parts[1:] or store.large.in_use):
            return
        # By names. A part comes after the one around it.
        links: dict[tuple[bytes, ...], tuple[str, str]] = {}
        large_files = set[str]()
        for part in outline.parts:
            path, commit = links.get(tuple(part.names), (os.fsdecode(part.path), part.commit))
            if open_at and commit != part.commit and not await store.describe([commit]):
                await open_at(path).copy_to(commit, store, self._stores.max_bytes)
            part.path, part.commit, entries = os.fsencode(path), commit, await store.entries(commit)
            for name, link in await store.submodules(commit, entries):
                links[*part.names, os.fsencode(name)] = (os.path.join(path, link.path), link.id)
            pointers = await store.pointers(entry.id for entry in entries if entry.is_file and store.large.in_use)
            large_files |= {pointer.oid for pointer in pointers.values() if store.large.has(pointer)}
        outline.large_files[:] = sorted(large_files)

    def accepted(self, tx: Tx, row: Row) -> None:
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
        require_sound(base)
        base.deliver = base.deliver and not row.sender
        assignment.awaits_base &= not row.sender
        base.by_worker |= _is_by_an_older_nodes_worker(tx, row, assignment)
        row.store_assignment(tx, assignment)
        show(task.worktree, base)
        if assignment.awaits_base:
            task.worktree.base = ""
        if is_new:
            task.notices.extend(notices_of(base))
        tx.run("INSERT INTO checkout_tasks VALUES (?, ?)", row.seq, base.name)
        self._lifecycle.save(tx, row)


def show(work: Worktree, base: Base) -> None:
    work.branch, work.base = BRANCH_PREFIX + base.name, base.commit
    work.sent, work.replaces = base.sent, base.move.replaces


def notices_of(base: Base) -> list[str]:
    uncommitted = f"uncommitted changes were not copied: the worktree starts at {base.commit[:12]}"
    return [*[uncommitted] * base.uncommitted, *base.notices, *[NO_REFS] * (not base.outline)]


def require_sound(base: Base) -> None:
    moved = (base.move.start, base.move.replaces) if base.HasField("move") else ()
    for commit in (
        base.commit,
        *filter(None, (base.sent, base.tests_from, base.users_commit, base.resumes_at)),
        *moved,
    ):
        require_commit_id(commit)
    names = base.folder.split("/") if base.folder else []
    if {"", ".", "..", ".git"}.intersection(map(str.lower, names)) or "\0" in base.folder:
        raise InvalidArgument(f"{base.folder[:80]!r} is no folder of a repository")
    words = (base.folder, base.cut, base.ref, base.branch, base.needs, *base.notices)
    if sum(map(len, words)) + len(base.notices) > 3 * _MAX_PATH_CHARS:
        raise InvalidArgument("the folder and the notices of a base are too long")


async def _require_plain(store: ObjectStore, commit: str) -> None:
    """Without an outline, nothing but the commit has come."""
    remedy = "Send it with the command or the client of this node's version of Covey."
    entries = await store.entries(commit)
    if modules := [entry.path for entry in entries if entry.mode == SUBMODULE]:
        raise InvalidArgument(f"a base with no outline cannot carry submodules, and {modules[0]!r} is one", remedy)
    files = {entry.id: entry.path for entry in entries if entry.is_file}
    for blob in await store.pointers(files) if await outlines.asks_for_lfs(store, commit, entries) else ():
        raise InvalidArgument(f"a base with no outline cannot carry Git LFS files, and {files[blob]!r} is one", remedy)


def reopened(tx: Tx, row: Row) -> None:
    """A peer's retry brings its assignment anew, and gets no more trust than the first."""
    if not row.sender:
        return
    assignment, work = row.assignment(tx), row.task.worktree
    base = assignment.base
    if (base.name and BRANCH_PREFIX + base.name, base.commit) != (work.branch, work.base):
        raise InvalidArgument("a retry must keep the worktree of its task")
    if assignment.HasField("base"):
        require_sound(base)
    if (is_by_worker := _is_by_an_older_nodes_worker(tx, row, assignment)) or base.deliver or assignment.awaits_base:
        base.deliver = assignment.awaits_base = False
        base.by_worker |= is_by_worker
        row.store_assignment(tx, assignment)


def _is_by_an_older_nodes_worker(db: Reader, row: Row, assignment: Assignment) -> bool:
    """Any other node says what a child's base is to be compared with."""
    base, task = assignment.base, row.task
    if not (row.sender and base.commit) or base.users_commit or base.tests_from:
        return False
    if task.follows:
        followed = rows.find(db, row.scope, task.follows)
        return bool(followed and followed.assignment(db).base.by_worker)
    return bool(task.parent_id)


def _name_for(task_id: str) -> str:
    """An id that a user chose can come again, from another node or after it was forgotten."""
    if re.fullmatch(ID_GLOB, task_id):
        return task_id
    return f"{re.sub(r'[^a-z0-9]+', '-', task_id.lower())[:40].strip('-') or 'task'}-{new_id()[-6:]}"
