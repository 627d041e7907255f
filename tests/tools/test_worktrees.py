"""Delegating into a worktree, and what the checks of such a task mean for its memory."""

import json
import subprocess

import pytest

from tests.cluster import python_worker
from tests.tools.agent import attempt, over_stdio, said

CODER = """
await covey.memory.remember(f"claim of turn {turn.number}")
(turn.workspace / ("wrong" if turn.number == 1 else "right")).write_text("x")
return "RESULT: completed"
"""


def git(repo, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
    return subprocess.check_output(command, cwd=repo, text=True).strip()


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "-q", "repo")
    git(tmp_path / "repo", "commit", "-qm", "base", "--allow-empty")
    return tmp_path / "repo"


@pytest.fixture(scope="module")
def node(shared_cluster):
    return shared_cluster.node(
        node={"sandbox": "off"},
        workers={"coder": python_worker("script", role="coder"), "helper": python_worker("script")},
        task_acceptance={"enabled": True, "profiles": [{"name": "gate", "command": ["test -e right"]}]},
    )


async def test_a_worktree_starts_at_the_agents_head_and_its_branch_comes_back(node, repo):
    (repo / "draft").write_text("not committed")
    async with node.client() as owner:
        ann = await owner.add_user("ann")
    wanted = {"worker": "helper", "prompt": CODER, "isolation": "worktree"}
    async with over_stdio(node, env={"COVEY_CREDENTIAL": ann.credential}, cwd=repo) as agent, node.client(ann) as covey:
        assert (await attempt(covey, "delegate", **wanted)).error == "invalid_argument"
        sent = json.loads(await said(agent, "delegate", **wanted, task_id="t"))
        task = await covey.wait("t")
        told = await said(agent, "wait_for_tasks", task_ids=["t"])
        standing = json.loads(await said(agent, "task_status", task_id="t"))
    assert "has no role" in standing["why_unchecked"] and f"Checks: unchecked ({standing['why_unchecked']})" in told
    assert "uncommitted" in sent["notice"].lower() and f"on the branch {task.worktree.branch}" in told
    assert task.worktree.base == git(repo, "rev-parse", "HEAD")
    assert git(repo, "ls-tree", "--name-only", task.worktree.branch) == "wrong"


async def test_a_worktree_starts_in_the_agents_folder(node, repo):
    (repo / "web").mkdir()
    async with over_stdio(node, cwd=repo / "web") as agent, node.client() as owner:
        await said(agent, "delegate", worker="helper", prompt="return turn.cwd.name", isolation="worktree", task_id="w")
        assert (await owner.wait("w")).report == "web"


async def test_only_what_was_saved_in_the_verified_turn_rests_on_the_check(node, repo):
    async with node.client() as owner:
        task = await owner.run("coder", CODER, worktree=True, repository=repo)
        checked, rejected = (await owner.memory.recall()).memories
    assert task.verification.label == "verified"
    assert (checked.text, checked.basis, checked.commit) == ("claim of turn 2", "check", task.worktree.commit)
    assert (rejected.basis, rejected.commit) == ("worker_word", task.worktree.base)
