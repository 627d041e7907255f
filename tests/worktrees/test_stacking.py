"""Where a worktree starts, if not at HEAD."""

import fcntl
import os
import shutil

import pytest

from covey.errors import InvalidArgument
from covey.plans import parse_plan
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import SendTaskRequest, TaskReply
from tests.cluster import until_task
from tests.worktrees.repos import SANDBOXED_SH, Repo

# The origin's git merges nothing for as long as a test holds the lock.
SLOW_GIT = '#!/bin/sh\ncase "$*" in *merge-tree*) flock {lock} true;; esac\nexec {git} "$@"\n'


@pytest.fixture(scope="module")
def lock(tmp_path_factory):
    return tmp_path_factory.mktemp("bin") / "lock"


@pytest.fixture(scope="module")
def nodes(shared_cluster, lock):
    (git := lock.with_name("git")).write_text(SLOW_GIT.format(lock=lock, git=shutil.which("git")))
    git.chmod(0o755)
    workers = {"sh": SANDBOXED_SH, "echo": SANDBOXED_SH | {"command": ["cat"]}}
    env = {"PATH": f"{lock.parent}:{os.environ['PATH']}"}
    return shared_cluster.mesh(a={"workers": workers, "env": env}, b={"workers": workers})


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        yield client


async def test_work_passes_between_nodes_and_through_a_join_to_a_user_who_lacks_the_base(nodes, client, repo):
    async with nodes[0].client(await client.add_user("ada")) as ada:
        await ada.send("sh@b", "echo 1 > first", task_id="first", **repo.worktree)
        await ada.send("sh@a", "true", task_id="join", after=["first"])
        await ada.send("sh@a", "cp first second", task_id="second", after=["join"], **repo.worktree)
        await ada.follow_up("second", "cp second third", task_id="third")
        third = await ada.wait("third")
        first, second = await ada.get("first"), await ada.get("second")
        assert (third.outcome, second.notices) == ("completed", [])
        assert second.worktree.base == third.worktree.base == first.worktree.commit
        assert (await ada.worktrees.diff("second")).count(b"diff --git") == 1
        assert repo.read(await ada.worktrees.fetch("third", repo.path), "third") == "1"

        repo.git("merge", "-q", "--squash", third.worktree.branch)
        repo.commit({})
        checkout = next(each for each in (await ada.worktrees.list()).checkouts if each.task_id == "third")
        assert (await ada.worktrees.prune(checkout)).state == "pruned"


async def test_results_are_merged_with_what_the_user_has_committed_since_also_after_a_kill(nodes, client, repo, lock):
    one = await client.run("sh@b", "echo 1 > one", **repo.worktree)
    two = await client.run("sh@a", "echo 2 > two", **repo.worktree)
    head, options = repo.commit({"mine": "3\n"}), {"after": [one.task_id, two.task_id], **repo.worktree}
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        task, unwanted = [await client.send("sh@b", "cat one two mine > all", **options) for _ in range(2)]
        await until_task(client, task.task_id, lambda task: "its base is being made" in task.reason)
        assert (await client.cancel(unwanted.task_id)).state == "cancelled"
        await nodes[0].restart()
    task = await client.wait(task.task_id)
    assert (task.outcome, task.attempt, task.worktree.delivered) == ("completed", 1, True)
    assert (repo.read(task, "all"), task.worktree.diffstat) == ("1\n2\n3", "1 file changed, 3 insertions(+)")
    parents = repo.git("rev-parse", f"{task.worktree.base}^@").split()
    assert parents == [head, one.worktree.commit, two.worktree.commit]


async def test_a_conflict_is_the_workers_to_resolve_and_its_markers_never_complete(client, repo):
    fixture = f"<<<<<<< {'0' * 40}\n"
    repo.commit({"fixture": fixture})
    sides = [await client.send("sh@a", f"echo {word} > a.txt", **repo.worktree) for word in ("left", "right")]
    options = {"after": [side.task_id for side in sides], **repo.worktree}
    told = await client.run("echo@a", "", **options)
    assert "has conflicts in 'a.txt'" in told.report
    assert (told.state, told.reason_code) == ("failed", "conflict_unresolved")

    hidden = await client.run("sh@b", "mv a.txt b.txt", **options)
    assert (hidden.state, hidden.reason) == ("failed", "it left the conflict markers in 'b.txt'")
    assert "conflict in 'a.txt'" in hidden.notices[0] and hidden.worktree.base == told.worktree.base
    resolved = await client.run("", "sed -i '/^[<=>]/d' b.txt", follows=hidden.task_id)
    assert (resolved.outcome, repo.read(resolved, "b.txt")) == ("completed", "left\nright")


async def test_only_completed_work_is_built_on_and_a_retry_keeps_the_base_that_it_has_had(client, repo):
    good = await client.run("sh@a", "echo 1 > good", **repo.worktree)
    bad = await client.run("sh@a", "test -e bad || { touch bad; false; }", after=[good.task_id], **repo.worktree)
    anyway = await client.run("sh@b", "ls; false", after_any=[bad.task_id], **repo.worktree)
    assert (anyway.report, anyway.worktree.base) == ("a.txt\ngood\n", good.worktree.commit)
    assert anyway.notices == [f"it starts without the work of {bad.task_id}, which did not complete"]
    needy = await client.run("sh@a", "ls", after=[bad.task_id], **repo.worktree)
    assert needy.reason_code == "dependency_failed"

    await client.retry(bad.task_id)
    await client.wait(bad.task_id)
    await client.retry(anyway.task_id)
    if (await client.get(needy.task_id)).attempt == 1:
        await client.retry(needy.task_id)
    assert (await client.wait(anyway.task_id)).report == "a.txt\ngood\n"
    assert (await client.wait(needy.task_id)).report == "a.txt\nbad\ngood\n"


async def test_work_of_another_repository_is_not_built_on_and_merged_work_starts_at_head(client, repo, tmp_path):
    elsewhere = await client.send("sh@a", "touch x", **Repo(tmp_path / "other", {"o": ""}).worktree)
    merged = await client.run("sh@a", "touch y", **repo.worktree)
    repo.git("merge", "-q", merged.worktree.branch)
    head = repo.commit({"z": ""})
    task = await client.run("sh@a", "ls", after=[elsewhere.task_id, merged.task_id], **repo.worktree)
    assert (task.report, task.worktree.base, task.notices) == ("a.txt\ny\nz\n", head, [])


PLAN = """
defaults: {worker: sh@a, prompt: 'ls; touch $COVEY_TASK_ID'}
tasks:
  on-top: {base: old, worker: sh@b}
  later: {after: old, worktree: true}
  old: {base: v1}
  now: {dirty: true}
"""


async def test_the_tasks_of_a_plan_start_at_a_ref_at_a_task_or_with_uncommitted_changes(client, repo):
    repo.git("tag", "-am", "one", "v1")
    repo.commit({"newer": ""})
    repo.write({"draft": ""})
    await client.send_plan(parse_plan(PLAN, default_id="starts", prefix="p-"), repository=repo.path)
    tasks = {name: await client.wait(f"p-{name}") for name in ("old", "on-top", "later", "now")}
    assert {name: task.report.split() for name, task in tasks.items()} == {
        "old": ["a.txt"],
        "on-top": ["a.txt", "p-old"],
        "later": ["a.txt", "p-old"],
        "now": ["a.txt", "draft", "newer"],
    }
    assert not any(tasks[name].notices for name in ("old", "on-top", "now"))
    assert tasks["now"].worktree.delivered and b"draft" not in await client.worktrees.diff("p-now")


async def test_a_base_that_is_both_or_neither_is_refused_and_failed_work_is_taken_only_when_asked_for(client, repo):
    here = {"repository": repo.path}
    repo.git("branch", "fix")
    first = await client.run("sh@a", "touch half; false", task_id="fix", base="fix", **here)
    assert (await client.send("sh@a", "touch half; false", task_id="fix", base="fix", **here)) == first
    await client.send("sh@a", "true", task_id="bare")
    for options, words in [
        ({"base": "fix"}, "both a ref of your repository and a task"),
        ({"base": "--fox"}, "neither a commit of your repository nor a task"),
        ({"base": "bare"}, "has no worktree"),
        ({"base": "main", "dirty": True}, "both dirty and base"),
    ]:
        with pytest.raises(InvalidArgument, match=words):
            await client.send("sh@a", "true", **options, **here)
    with pytest.raises(InvalidArgument, match="goes on in the checkout"):
        await client.follow_up("fix", "true", base="fix~0", **here)
    assert (await client.run("sh@a", "ls", base="task:fix", **here)).reason_code == "dependency_failed"

    # With no repository, as over HTTP.
    spec = TaskSpec(worker="sh@a", prompt="ls", base="fix", after_any=["fix"])
    task = (await client.call("SendTask", SendTaskRequest(spec=spec, wait=True), TaskReply)).task
    assert (task.report, task.worktree.delivered) == ("a.txt\nhalf\n", True)


async def test_a_turn_starts_its_children_at_its_own_refs_and_at_each_other(client, repo):
    script = """
        touch early; git add .; git commit -qm early; git branch side; touch late; git add .; git commit -qm late
        covey task send sh@a --id kid --base side 'touch kid'
        covey task send sh@b --id sibling --base kid ls
        ! covey task send sh@a --dirty true 2>&1"""
    assert "commit them first" in (await client.run("sh@a", script, **repo.worktree)).report
    assert (await client.wait("sibling")).report.split() == ["a.txt", "early", "kid"]


async def test_a_tasks_own_start_goes_before_the_default_and_merged_changes_count_as_sent(client, repo, tmp_path):
    repo.write({"draft": ""})
    text = """
    defaults: {worker: sh@a, prompt: ls, dirty: true}
    tasks: {clean: {base: HEAD, prompt: touch made; ls}, drafted: {}}
    """
    await client.send_plan(parse_plan(text, default_id="own-start"), repository=repo.path)
    (prompt := tmp_path / "prompt").write_text("ls")
    task = await client.run("sh@a", prompt_file=prompt, after=["clean", "drafted"], **repo.worktree)
    assert (await client.get("clean")).report.split() == ["a.txt", "made"]
    assert (task.report.split(), task.notices) == (["a.txt", "draft", "made"], [])


async def test_a_head_on_another_line_is_left_out_with_a_notice(client, repo):
    repo.commit({"draft": ""})
    below = await client.run("sh@a", "touch x", **repo.worktree)
    repo.git("reset", "-q", "--hard", "HEAD^")
    head = repo.commit({"mine": ""})
    task = await client.run("sh@a", "ls", after=[below.task_id], **repo.worktree)
    assert task.report.split() == ["a.txt", "draft", "x"]
    assert task.notices == [f"it starts without HEAD ({head[:12]}), since the work of {below.task_id} began elsewhere"]
