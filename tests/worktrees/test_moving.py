"""A follow-up that moves its checkout to a new base. The origin runs in the test's process."""

from pathlib import Path

import pytest

from covey.v1.task_pb2 import TaskSpec
from covey_node.clock import Clock
from covey_node.tasks import rows
from covey_node.users.callers import OWNER, Caller
from covey_node.worktrees import conflicts, merging
from covey_node.worktrees.stores import Stores
from tests.app.in_process import serving
from tests.cluster import Node
from tests.worktrees.repos import SANDBOXED_SH


@pytest.fixture
async def origin(cluster, tmp_path):
    peer = cluster.node("b", workers={"sh": SANDBOXED_SH | {"setup": "cp a.txt prepared"}})
    async with serving(Node(tmp_path / "a", "a"), Clock()) as (core, client), peer.client() as joining:
        await joining.join((await client.invite()).invite)
        yield core, client


async def move(core, client, repo, task, script):
    """To the repository's HEAD."""
    bases, work = core.sending.settle_base.__self__, task.worktree
    onto = (await client.worktrees.offer(repo.path)).commit
    base = rows.find(core.store.reader, OWNER, task.task_id).assignment(core.store.reader).base
    store = await Stores(core.home, None).open(OWNER, base)
    merged = await merging.replay(store, onto, work.base, work.commit)
    start = await merging.commit(store, merged.tree, [onto], "So far", base.habits)
    new = await bases.moved(OWNER, base, onto, start=start, replaces=work.commit, conflicting=merged.conflicts)
    spec, notes = TaskSpec(follows=task.task_id, prompt=script), [conflicts.note_on(new)] * bool(new.conflicts)
    await core.store.write(lambda tx: core.intake.accept(tx, Caller(OWNER), f"on-{onto}", spec, base=new, notes=notes))
    return await client.wait(f"on-{onto}")


async def test_the_folder_the_session_and_the_branch_go_along_and_nothing_is_lost(origin, repo):
    core, client = origin
    where = "pwd; echo $COVEY_SESSION_DIR"
    repo.commit({".gitignore": "notes\n"})
    first = await client.run("sh@b", f"{where}; echo work > a.txt; echo mine > notes", **repo.worktree)
    tip = repo.commit({"a.txt": "main\n", "new": ""})

    moved = await move(core, client, repo, first, f"{where}; cmp a.txt prepared")
    assert (moved.report, moved.reason_code, moved.worktree.base) == (first.report, "conflict_unresolved", tip)
    with open(moved.notices[0].partition(" is in ")[2] + "/notes") as notes:
        assert notes.read() == "mine\n"

    later = await client.run("", "test -e new && echo both > a.txt", follows=first.task_id)
    assert (later.outcome, later.worktree.base, later.worktree.branch) == ("completed", tip, first.worktree.branch)
    assert repo.git("diff", "--name-only", tip, first.worktree.branch) == "a.txt"
    assert repo.git("rev-parse", first.worktree.branch) == later.worktree.commit

    # The start is made from `later`, and so lacks this.
    await client.run("", "touch meanwhile", follows=first.task_id)
    tip = repo.commit({"newer": ""})
    again = await move(core, client, repo, later, "ls")
    assert (again.outcome, again.worktree.base) == ("completed", tip)
    assert again.report.split() == ["a.txt", "meanwhile", "new", "newer", "prepared"]

    await client.retry(moved.task_id)
    assert "has since moved" in (await client.wait(moved.task_id)).reason
    (checkout,) = (await client.worktrees.list()).checkouts
    assert (checkout.state, "from before a move" in checkout.unsaved) == ("unsaved", True)
    await client.worktrees.prune(checkout, discard=True)
    assert not list(Path(checkout.path).parent.iterdir())
