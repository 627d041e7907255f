"""Worktrees on the caller's own node and on a peer, which only dials out."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from covey.errors import InvalidArgument, NotFound, WrongState
from covey.plans import read_plan
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.cluster import until_task
from tests.worktrees.repos import SANDBOXED_SH, Repo

anywhere = pytest.mark.parametrize("worker", ["sh@a", "sh@b"])
needs_sandbox = pytest.mark.skipif(bool(bubblewrap_fault()), reason="needs bubblewrap")

# Sends a child on its first turn, and merges the child's branch on its second.
PARENT = """
if [ $COVEY_TURN = 1 ]; then
  echo parent > p.txt; git add p.txt; git commit -qm parent
  covey task send sh@a --worktree --required 'cp p.txt c.txt' >&2
else
  git merge -q $(sed -n 's/.*Branch: \\([^ ]*\\) at.*/\\1/p')
fi"""


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    workers = {
        "sh": SANDBOXED_SH,
        "prepared": SANDBOXED_SH | {"setup": "test ! -e refuse && echo ran >> setups"},
        "parent": SANDBOXED_SH | {"command": ["sh", "-c", PARENT]},
    }
    return shared_cluster.mesh(a={"workers": workers}, b={"workers": workers, "listen": {"mesh": "off"}})


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        yield client


async def checkout_of(client, task):
    return next(c for c in (await client.worktrees.list()).checkouts if c.task_id == task.task_id)


@anywhere
async def test_work_starts_at_head_and_returns_as_a_branch_that_a_follow_up_continues(client, repo, worker):
    repo.git("checkout", "-qb", "feature")
    head = repo.commit({"a.txt": "two\n"})
    repo.write({"a.txt": "not committed\n"})
    script = "cat a.txt; echo b > b.txt; git add b.txt; git commit -qm mine; echo c > c.txt; touch $COVEY_SESSION_DIR/s"
    task = await client.wait((await client.send(worker, script, **repo.worktree)).task_id)

    work = task.worktree
    assert (task.outcome, task.report, work.base) == ("completed", "two\n", head)
    assert work.diffstat == "2 files changed, 2 insertions(+)"
    assert "uncommitted changes were not copied" in task.notices[0]
    assert (repo.git("rev-parse", work.branch), repo.read(task, "c.txt")) == (work.commit, "c")
    assert (repo.git("rev-parse", "HEAD"), repo.git("status", "--porcelain")) == (head, "M a.txt")
    assert b"+++ b/c.txt" in await client.worktrees.diff(task.task_id)

    more = await client.wait((await client.follow_up(task.task_id, "ls $COVEY_SESSION_DIR/s; mv c.txt d.txt")).task_id)
    assert (more.outcome, more.worktree.branch, more.worktree.base) == ("completed", work.branch, head)
    assert repo.read(more, "d.txt") == "c"


async def test_a_repeat_after_head_has_moved_is_the_same_task(client, repo):
    first = await client.run("sh@a", "true", task_id="Odd id: ../x.lock", **repo.worktree)
    repo.commit({"a.txt": "two\n"})
    assert (await client.run("sh@a", "true", task_id="Odd id: ../x.lock", **repo.worktree)).worktree == first.worktree
    assert first.worktree.branch.startswith("covey/odd-id-x-lock-")


async def test_sixteen_at_once_on_one_repository_all_succeed(client, repo):
    runs = [client.run(f"sh@{'ab'[n % 2]}", f"echo {n} > n.txt", **repo.worktree) for n in range(16)]
    tasks = await asyncio.gather(*runs)
    assert [(task.outcome, repo.read(task, "n.txt")) for task in tasks] == [("completed", str(n)) for n in range(16)]
    repo.git("fsck", "--strict")


async def test_a_failed_or_stopped_turn_is_captured_too(client, repo):
    worker = "sh@b"
    failed = await client.run(
        worker, "git checkout -q --detach; echo x >> x; touch .git/index.lock; exit 3", **repo.worktree
    )
    assert (failed.state, repo.read(failed, "x")) == ("failed", "x")
    again = await client.wait((await client.retry(failed.task_id)).task_id)
    assert (again.reason_code, repo.read(again, "x")) == ("exit_status", "x\nx")

    task = await client.send(worker, "echo y > y; echo started; sleep 600", **repo.worktree)
    await until_task(client, task.task_id, lambda task: task.report)
    await client.cancel(task.task_id)
    task = await client.wait(task.task_id)
    assert (task.state, repo.read(task, "y")) == ("cancelled", "y")


@pytest.mark.parametrize("what", ["moved", "checked out"])
async def test_a_branch_that_the_user_has_taken_up_is_left_alone(client, repo, what):
    task = await client.run("sh@a", "echo 1 > n", **repo.worktree)
    repo.git("checkout", "-q", task.worktree.branch)
    if what == "moved":
        repo.commit({"mine": "mine"})
        repo.git("checkout", "-q", "main")
    theirs = repo.git("rev-parse", task.worktree.branch)
    more = await client.wait((await client.follow_up(task.task_id, "echo 2 > n")).task_id)
    assert (repo.git("rev-parse", task.worktree.branch), repo.read(more, "n")) == (theirs, "2")


@needs_sandbox
async def test_no_hook_runs_and_a_checkouts_settings_stay_in_the_sandbox(client, repo, tmp_path):
    mark = tmp_path / "mark"
    for hook in ("post-checkout", "reference-transaction"):
        repo.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {mark}\n"})
        (repo.path / ".git/hooks" / hook).chmod(0o755)
    script = f"""git config filter.f.clean 'touch {mark}; echo filtered'; echo 'x filter=f' > .gitattributes; echo x > x
                 cd .git/objects && cd "$(cat info/alternates)" && ! touch mine"""
    task = await client.run("sh@b", script, **repo.worktree)
    assert (task.outcome, repo.read(task, "x"), mark.exists()) == ("completed", "x", False)


async def test_a_named_user_fetches_their_own_branch_and_no_one_elses_objects(nodes, client, repo):
    owners = await client.run("sh@a", "cd .git/objects && realpath -e $(cat info/alternates)", **repo.worktree)
    async with nodes[0].client(await client.add_user("ada")) as ada:
        task = await ada.wait((await ada.send("sh@b", "echo x > x", **repo.worktree)).task_id)
        assert not task.worktree.delivered and task.worktree.branch not in repo.git("branch")
        assert repo.read(await ada.worktrees.fetch(task.task_id, repo.path), "x") == "x"
        looking = await ada.run("sh@a", f"echo y > y; test -e {owners.report}", **repo.worktree)
        assert repo.read(looking, "y") == "y"
        assert owners.report.endswith(".git/objects\n")
        assert looking.state == "failed" or bubblewrap_fault()
        with pytest.raises(NotFound):
            await ada.worktrees.diff(owners.task_id)
        assert {c.task_id for c in (await ada.worktrees.list()).checkouts} == {task.task_id, looking.task_id}


async def test_a_child_starts_from_its_parents_worktree_and_its_branch_arrives_there(client, repo):
    task = await client.run("parent@b", "", **repo.worktree)
    assert (task.outcome, repo.read(task, "c.txt")) == ("completed", "parent"), task


async def test_a_workers_setup_runs_once_for_a_new_worktree(client, repo):
    task = await client.run("prepared@a", "true", **repo.worktree)
    more = await client.wait((await client.follow_up(task.task_id, "cat setups")).task_id)
    assert more.report == "ran\n"
    repo.commit({"refuse": ""})
    assert (await client.run("prepared@a", "true", **repo.worktree)).reason_code == "setup_failed"


async def test_work_arrives_beside_a_branch_named_covey_and_does_not_count_as_merged(client, repo):
    repo.git("branch", "covey")
    task = await client.run("sh@b", "echo x > x", **repo.worktree)
    assert repo.read(task, "x") == "x"
    assert (await client.worktrees.fetch(task.task_id, repo.path)).worktree.branch == task.worktree.branch
    (checkout,) = (c for c in (await client.worktrees.list()).checkouts if c.task_id == task.task_id)
    with pytest.raises(WrongState, match="unmerged"):
        await client.worktrees.prune(checkout)


async def test_prune_refuses_unmerged_work_and_takes_it_once_merged(client, repo):
    task = await client.run("sh@b", "echo x > x", **repo.worktree)
    checkout = await checkout_of(client, task)
    with pytest.raises(WrongState, match="unmerged"):
        await client.worktrees.prune(checkout)
    repo.git("merge", "-q", task.worktree.branch)
    Path(checkout.path, "late").touch()
    with pytest.raises(WrongState, match="not on its branch"):
        await client.worktrees.prune(checkout)
    Path(checkout.path, "late").unlink()
    await client.worktrees.prune(checkout)
    assert not os.path.exists(checkout.path)
    assert (await client.wait((await client.follow_up(task.task_id, "cat x")).task_id)).report == "x\n"


async def test_work_that_git_refuses_fails_its_task_and_a_checkout_that_it_cannot_read_is_not_pruned(client, repo):
    script = "echo x > x; printf '[submodule \"m\"]\\nurl = -option' > .gitmodules"
    task = await client.run("sh@a", script, **repo.worktree)
    assert (task.state, task.reason_code) == ("failed", "capture_failed")
    checkout = await checkout_of(client, task)
    Path(checkout.path, ".git/HEAD").unlink()
    with pytest.raises(WrongState, match="cannot read"):
        await client.worktrees.prune(checkout)
    assert Path(checkout.path, "x").exists()
    await client.worktrees.prune(checkout, discard=True)
    assert not os.path.exists(checkout.path)


async def test_what_cannot_travel_is_refused_by_name(client, repo, tmp_path):
    async def refusal(path):
        with pytest.raises(InvalidArgument) as refused:
            await client.send("sh@a", "true", worktree=True, repository=path)
        return refused.value.message

    assert "not a git repository" in await refusal("/")
    repo.git("init", "-q", tmp_path / "empty")
    assert "has no commit yet" in await refusal(tmp_path / "empty")


async def test_a_plan_file_can_ask_for_worktrees_also_of_a_sha256_repository(client, tmp_path):
    repo = Repo(tmp_path / "repo", None, "--object-format=sha256")
    (tmp_path / "plan.yaml").write_text("- {id: planned, worker: sh@b, prompt: cp a.txt b.txt, worktree: true}")
    await client.send_plan(read_plan(tmp_path / "plan.yaml"), repository=repo.path)
    assert repo.read(await client.wait("planned"), "b.txt") == "one"


def test_the_command_sends_from_a_subfolder_and_prints_a_patch_that_applies(nodes, repo):
    repo.commit({"sub/f": ""})
    sent = nodes[0].covey("--json", "task", "send", "sh@b", "--worktree", "--wait", "echo x > x", cwd=repo.path / "sub")
    repo.write({"patch": nodes[0].covey("task", "diff", json.loads(sent.stdout)["task_id"]).stdout})
    repo.git("apply", "patch")
    assert (repo.path / "sub/x").read_text() == "x\n"
