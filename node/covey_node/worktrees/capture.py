"""Turns what a worker left in its checkout into a commit in the node's store, and says what that commit lacks."""

import asyncio
import dataclasses
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from covey.errors import CoveyError, GitFailed
from covey.git import BRANCH_PREFIX, COMMIT
from covey.outlines import tips_of
from covey.shortage import Shortage, raise_if_shortage
from covey.v1.coding_pb2 import Worktree
from covey_node.trees.reaching import reopen
from covey_node.trees.removing import remove_tree
from covey_node.workers.surroundings import confinement
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.workspaces.shell import Shell
from covey_node.worktrees import leftovers, repair, survey
from covey_node.worktrees.account import Account
from covey_node.worktrees.history import Cleaned, History, Why
from covey_node.worktrees.sidecar import Record, Sidecar, append, read, stamp
from covey_node.worktrees.staging import Footing, Staged, Staging, footing_of
from covey_node.worktrees.stores import ObjectStore
from covey_node.worktrees.survey import Index, Refs
from covey_node.worktrees.touched import Touched


class Capture:
    """Of one turn. `last` is the commit that the checkout was made at or last gave, and `check_out` makes another."""

    def __init__(
        self, turn: ActiveTurn, store: ObjectStore, last: str, check_out: repair.CheckOut, max_bytes: int
    ) -> None:
        self._turn, self._store, self._last, self._check_out, self._max_bytes = turn, store, last, check_out, max_bytes
        self._base, self._sidecar = turn.assignment.base, Sidecar(turn.workspace)
        self._branch = f"refs/heads/{BRANCH_PREFIX}{self._base.name}"
        self._record, self._repairs = Record(), list[str]()
        # Git that reads the worker's settings must not share a sandbox with the node's, which can write the sidecar.
        self._their_shell, self._our_shell = Shell(), Shell()

    @property
    def _checkout(self) -> Touched:
        return Touched(self._turn.workspace, confinement(self._turn), shell=self._their_shell)

    def _git(self, head: str) -> Touched:
        return self._sidecar.git(confinement(self._turn), head, self._our_shell)

    async def _close_shells(self) -> None:
        await asyncio.gather(self._their_shell.close(), self._our_shell.close())

    async def prepare(self, set_up: Callable[[], Awaitable[None]] | None) -> None:
        """Before each turn. `set_up` is given while the checkout is new, and what it leaves is not work."""
        try:
            await (self._begin(set_up) if set_up else self._resume())
        except (CoveyError, OSError) as error:
            raise TurnFailed("capture_failed", f"its checkout {self._turn.workspace} cannot be used: {error}") from None
        finally:
            await self._close_shells()

    async def take(self) -> tuple[Worktree, list[str]]:
        """Returns the work, with `commit` and `omitted`, and notices about it. After a shortage it can be repeated."""
        async with self._sidecar.lock():
            try:
                return await self._take()
            except GitFailed as error:
                await self._rebuild(error)
                return await self._take()
            except Shortage:
                await repair.remove_locks(self._turn.workspace, drafts=True)
                raise
            finally:
                await self._close_shells()

    async def _begin(self, set_up: Callable[[], Awaitable[None]]) -> None:
        sidecar, checkout = self._sidecar, self._checkout
        await self._turn.host.folders.trash.remove(sidecar.git_dir)
        await repair.remove_locks(checkout.path)
        sidecar.copy_settings(checkout.path)
        await leftovers.spare_old_line_endings(checkout, sidecar)
        await leftovers.spare_files_older_than_lfs(checkout, sidecar)
        await set_up()
        self._record = await leftovers.record_of(checkout, tips_of(self._store.outline(self._base)))
        if self._turn.settings.setup or self._base.checks or self._record.submodules:
            await leftovers.add_setup(self._record, checkout, self._git(self._last), sidecar, self._last)
        sidecar.save(self._record)

    async def _resume(self) -> None:
        """The user may have been in the checkout since, or the node was killed in its last turn."""
        sidecar = self._sidecar
        if not (record := sidecar.load()):
            async with repair.fresh_twin(sidecar.checkout, self._check_out) as twin:
                sidecar.copy_settings(twin)
                record = await leftovers.record_of(Touched(twin, None), tips_of(self._store.outline(self._base)))
            sidecar.save(record)
        self._record = record
        try:
            await self._open()
            if repair.has_lost_excludes(sidecar):
                append(sidecar.checkout, ".git/info/exclude", sidecar.rules("exclude"))
        except (GitFailed, OSError) as error:
            await self._rebuild(error)

    async def _open(self) -> tuple[Refs, Footing, Touched, Index]:
        top = self._turn.workspace
        for folder in (top, top / ".git"):
            reopen(folder)
        if not repair.has_git_folder(top):
            raise GitFailed("its .git folder was gone")
        if not read(top, ".git/objects/info/alternates"):
            raise GitFailed("its .git folder was not the one that it began with")
        await repair.remove_locks(top)
        refs = await survey.refs_of(self._checkout)
        footing = await footing_of(self._git(self._last), self._record, refs, self._branch, self._last)
        git = self._git(footing.head)
        try:
            if os.path.lexists(top / ".git/index"):
                return refs, footing, git, await survey.index_of(git)
        except GitFailed:
            await remove_tree(top / ".git/index")
        await git.run("read-tree", footing.head)
        return refs, footing, git, await survey.index_of(git)

    async def _rebuild(self, cause: Exception) -> None:
        raise_if_shortage(cause)
        await self._close_shells()
        self._turn.host.shortages.require_none()
        kept = await repair.replace_git_folder(self._sidecar, self._check_out)
        where = f"; the old one is {kept}" if kept else ""
        self._repairs.append(
            f"the commits and stashes that only its .git folder had, which was made anew ({cause}){where}."
            " The files are all there"
        )

    async def _take(self) -> tuple[Worktree, list[str]]:
        top, record, last, outlasted = self._turn.workspace, self._record, self._last, self._turn.outlasted
        refs, footing, git, index = await self._open()
        room_bytes = await _room_bytes(self._store, self._base.commit, last, self._max_bytes)
        operation, inside = survey.operation_in(top), await survey.submodules_of(git, record, index.submodules)
        staged = await Staging(git, self._sidecar, record, index, room_bytes).stage(footing, operation, inside.heads)
        raw, cleaned = await self._commit(git, refs, footing.parent, staged, room_bytes)
        commit = await self._joined(git, cleaned.commit, beside=staged.beside)
        await git.copy_to(commit, self._store, self._max_bytes)

        account = Account({why: staged.left_out[why] | cleaned.left_out[why] for why in Why}, remarks=self._repairs[:])
        await account.add_the_uncommitted(top, record, staged.status, index, inside)
        if staged.beside and operation:
            account.omissions.append(f"the checkout is in the middle of a {operation}, which a follow-up can finish")
        # From here on the checkout changes, and a new start would no longer find what it had to leave out.
        if not staged.beside:
            refresh = bool(cleaned.moved or operation)
            if left := await self._move_on(git, refs, commit, raw, cleaned.moved, refresh=refresh):
                account.omissions.append(f"the worker left its own commits behind, which the checkout keeps as {left}")
        elsewhere = await outlasted(partial(survey.other_work, git, record, refs, commit, [raw]))
        # Beside a branch that has work they are experiments. Beside an empty one they are the work.
        (account.omissions if commit == self._base.commit else account.remarks).extend(elsewhere)
        account.remarks += survey.new_tags(record, refs)
        if footing.parent != last and await outlasted(partial(git.ask, "merge-base", last, commit)) != last:
            account.remarks.append(f"the earlier commit {last[:12]}, since the worker rewrote or left that history")

        after = dataclasses.replace(record, submodules=record.submodules | inside.heads, stamps=dict(record.stamps))
        after.stamps |= {path: stamp(top / path) for path in cleaned.left_out[Why.SETUP] & record.changed.keys()}
        after.beside = cleaned.moved.get(footing.parent, footing.parent) if staged.beside else ""
        if after != record:
            await outlasted(partial(asyncio.to_thread, self._sidecar.save, after))
        return Worktree(commit=commit, omitted=account.omitted()), account.notices()

    async def _commit(
        self, git: Touched, refs: Refs, parent: str, staged: Staged, room_bytes: int
    ) -> tuple[str, Cleaned]:
        """Returns the commit that has all that was staged, and what may leave the checkout of it."""
        history, fetched = _history(self._turn, git, self._record), _fetched(refs, self._record)
        merging = [] if staged.beside else COMMIT.findall(read(git.path, ".git/MERGE_HEAD").decode(errors="replace"))
        if not (merging or (staged.tree and staged.tree != await git.run("rev-parse", f"{parent}^{{tree}}"))):
            cleaned = Cleaned(parent) if parent == self._last else await history.clean(parent, room_bytes, fetched)
            return parent, cleaned
        # A task's title is the start of its prompt, which may spell out the secret that it asks for.
        for title in (self._turn.row.task.title.replace("\0", "") or self._turn.task_id, self._turn.task_id):
            raw = await history.commit(staged.tree or f"{parent}^{{tree}}", [parent, *merging], title)
            cleaned = await history.clean(raw, room_bytes, fetched, alone=parent == self._last and not merging)
            if not cleaned.left_out[Why.SEALED]:
                break
        return raw, cleaned

    async def _joined(self, git: Touched, commit: str, *, beside: bool) -> str:
        """The checkout's branch lacks a commit that was made beside it, and the user's must still move forward."""
        last, under = self._last, self._record.beside
        if not under or await git.ask("merge-base", last, commit) == last:
            return commit
        if await git.ask("merge-base", under, commit) != under:
            return commit
        trees = await git.listing("rev-parse", f"{commit}^{{tree}}", f"{last}^{{tree}}", end="\n")
        if beside and trees[0] == trees[1]:
            return last
        parents = [last] if commit == under else [commit, last]
        return await _history(self._turn, git, self._record).commit(
            trees[0], parents, f"Go on with {self._turn.task_id}"
        )

    async def _move_on(
        self, git: Touched, refs: Refs, commit: str, raw: str, moved: Mapping[str, str], *, refresh: bool
    ) -> str:
        """Puts the checkout on its branch, at the commit. Returns the name that any commits it leaves behind got."""
        checkout, tip, left = self._checkout, refs.by_name.get(self._branch), ""
        outlasted = self._turn.outlasted
        updates = {name: moved[target] for name, target in refs.by_name.items() if target in moved}
        if tip and refs.branch != self._branch and await survey.unseen(git, self._record, [tip], [raw]):
            left = f"left-{tip[:8]}"
            updates[f"refs/heads/{left}"] = tip
        updates[self._branch] = commit
        if lines := [f"update {name} {new}" for name, new in updates.items() if refs.by_name.get(name) != new]:
            await outlasted(partial(checkout.listing, "update-ref", "-m", "covey", "--stdin", given=lines, end="\n"))
        if refs.branch != self._branch:
            await outlasted(partial(checkout.run, "symbolic-ref", "HEAD", self._branch))
        if refresh:
            await outlasted(partial(checkout.run, "reset", "--quiet"))
        refs.head = refs.by_name[self._branch] = commit
        return left


async def head_for_child(turn: ActiveTurn, store: ObjectStore, max_bytes: int, named: str) -> str:
    """The `named` commit or the turn's HEAD, as a capture would hand it over: the user can fetch a child's too."""
    sidecar, base = Sidecar(turn.workspace), turn.assignment.base
    async with sidecar.lock():
        refs, record = await survey.refs_of(Touched(turn.workspace, confinement(turn))), sidecar.load()
        if not (refs.head and record):
            raise GitFailed("HEAD is on a branch that has no commit")
        git, room_bytes = (
            sidecar.git(confinement(turn), refs.head),
            await _room_bytes(store, base.commit, "", max_bytes),
        )
        return (await _history(turn, git, record).clean(named or refs.head, room_bytes, _fetched(refs, record))).commit


def _history(turn: ActiveTurn, git: Touched, record: Record) -> History:
    task = turn.row.task
    return History(git, Sidecar(turn.workspace), record, turn.assignment.base, f"{task.worker}@{task.node}")


async def _room_bytes(store: ObjectStore, base: str, last: str, max_bytes: int) -> int:
    """The user gets all since the base as one bundle. A tenth of it is kept for trees and commits."""
    used = await store.run("rev-list", "--objects", "--disk-usage", last, f"^{base}") if last not in ("", base) else "0"
    return max(max_bytes * 9 // 10 - int(used), max_bytes // 100)


def _fetched(refs: Refs, record: Record) -> list[str]:
    remote = ((name, target) for name, target in refs.by_name.items() if name.startswith("refs/remotes/"))
    return [target for name, target in remote if record.refs.get(name) != target]
