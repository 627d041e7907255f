"""A real node whose workers and checks leave every kind of thing on its disk."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.checks.parts import acceptance
from tests.cluster import Node
from tests.trees import mess
from tests.worktrees.repos import SANDBOXED_SH, Repo

pytestmark = pytest.mark.system

MESS = f"{sys.executable} -I -S -c {shlex.quote(Path(mess.__file__).read_text())}"
NOT_ROOT = ("unshare", "--user", "--map-user=1000", "--map-group=1000") if os.geteuid() == 0 else ()


@pytest.fixture
def node(cluster):
    """As another account than root, to which modes matter."""
    messy = f'{MESS} mess && chmod 0 . "$COVEY_CHECK_CACHE"'
    profiles = acceptance(
        {"name": "unit", "roles": ["coder"], "command": [f"test -e good && {messy}"], "attempts": 1},
        {"name": "failing", "roles": ["tester"], "command": [f'{MESS} "$GOMODCACHE" && false'], "attempts": 1},
    )
    workers = {name: SANDBOXED_SH | {"role": name} for name in ("coder", "tester")}
    workers |= {"sh": SANDBOXED_SH | {"role": "researcher"}}
    cluster.nodes.append(node := Node(cluster.folder / "a", "a", workers=workers, task_acceptance=profiles))
    node.wrapper = NOT_ROOT
    node.start()
    return node


def covey(home, *words):
    command = [*NOT_ROOT, sys.executable, "-m", "covey_node", "--home", home, "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def until_empty(*folders):
    # The node tells nobody.
    while any(map(os.listdir, folders)):
        await asyncio.sleep(0.05)


def dig(folder):
    folder.mkdir(parents=True)
    with mess.inside(folder):
        mess.dig()


async def test_what_a_check_leaves_stops_neither_the_next_check_nor_a_start(node, tmp_path):
    repo = Repo(tmp_path / "repo")
    async with node.client() as client:
        for name in "12":
            task = await client.run("coder", f"touch good {name}", **repo.worktree)
            assert task.verification.label == "verified", task
            task = await client.run("tester", f"touch {name}", **repo.worktree)
            assert task.reason_code == "exit_status", task
            [decision] = await client.checks.decisions(task.task_id)
            assert not await client.checks.output(decision.id, decision.checks[0].name)
    await until_empty(node.home / "checks/copies", node.home / "trash")
    node.kill()
    dig(node.home / "checks/copies/cut-off")
    dig(node.home / "trash/half-removed")
    await node.restart()
    await until_empty(node.home / "checks/copies", node.home / "trash")


async def test_what_a_turn_leaves_is_named_backed_up_restored_and_pruned(node, tmp_path):
    repo = Repo(tmp_path / "repo", {".gitignore": "out/\n", "tracked": "x", "edited": "x"})
    async with node.client() as client:
        script = f"{MESS} mess out .git && echo y > edited && truncate -s 1T tracked && chmod 0 ."
        task = await client.run("sh", script, **repo.worktree)
        assert task.outcome == "completed" and (repo.read(task, "edited"), repo.read(task, "tracked")) == ("y", "x")
        for named in ("'mess/deep/deep/", "'mess/mode-0'", "with 'tracked' the branch would pass"):
            assert named in task.worktree.omitted
        assert "'mess/sparse', too large" in str(task.notices[:]) and "more, which git ignores" in str(task.notices[:])
        assert repo.read(task, "mess/linked") == "shared"

        plain = await client.run("sh", f'{MESS} "$COVEY_SESSION_DIR/mess" && chmod 0 . "$COVEY_SESSION_DIR"')
        again = await client.follow_up(plain.task_id, 'cat "$COVEY_SESSION_DIR/mess/linked"; chmod 0 "$GOCACHE"/..')
        assert (await client.wait(again.task_id)).report == "shared"

    assert covey(node.home, "backup", tmp_path / "backup", "--with-workspaces")["left_out"] == []
    node.kill()
    covey(node.home, "restore", tmp_path / "backup", "--replace")
    await node.restart()
    async with node.client() as client:
        [checkout] = (await client.worktrees.list()).checkouts
        assert checkout.state == "unsaved"
        with mess.inside(f"{checkout.path}/mess"):
            mess.dig()
            assert Path("bottom.txt").read_text() == "needle"
        await client.worktrees.prune(checkout, discard=True)
        assert not os.listdir(Path(checkout.path).parent)
        await client.configure({"tasks.keep_days": 1e-9})
        await until_empty(node.home / "sessions/sh/owner", node.home / "trash")


async def test_a_file_too_deep_for_git_is_named_and_empty_folders_are_not(node, tmp_path):
    repo = Repo(tmp_path / "repo")
    # From the top of the checkout, the path of `long` is short enough to open. From the root it is not.
    deep, long = "d/" * 600, "long/" + f"{'n' * 200}/" * 20
    script = f"mkdir -p empty/{'e/' * 1100} {deep} {long} && touch {deep}file {long}{'f' * 60}"
    async with node.client() as client:
        omitted = (await client.run("sh", script, **repo.worktree)).worktree.omitted
    assert "'d/d/d/" in omitted and "'long/nnn" in omitted and "empty" not in omitted
