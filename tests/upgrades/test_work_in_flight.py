"""Homes that the released code left with work at every step are upgraded, and the work then finishes."""

import asyncio
import compileall
import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess

import pytest

from covey_node.store.migrate import FORMAT_VERSION
from tests.checks.parts import acceptance, await_start, coder, gated_profile, let_pass
from tests.cluster import ROOT, Node, python_worker, until, until_task
from tests.installs.building import once
from tests.store.test_migrate import content_of, upgrade_in_a_process
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system

RELEASE = "1faf264"
_HANG = "await asyncio.Event().wait()"
_PARENT = """
if turn.number == 1:
    await covey.send("one", "return 'from the child'", task_id="child")
    await covey.wait("child")
return " ".join(handoff.summary for handoff in turn.handoffs)
"""
# While the flag is there, it hands over no commit for as long as its node lives.
_SLOW_GIT = """#!/bin/sh
case "$*" in *pack-objects*) test -e {flag} && while kill -0 $PPID; do sleep 0.1; done;; esac
exec {git} "$@"
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The PYTHONPATH under which a node runs the released code."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "node", "peer"], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout does not have the released commit")

    def make(folder):
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        compileall.compile_dir(folder, quiet=1)

    folder = once(tmp_path_factory, "released", make)
    return f"{folder}/node:{folder}/peer"


def stored(node, sql):
    with contextlib.closing(sqlite3.connect(f"file:{node.home}/covey.db?mode=ro", uri=True)) as db:
        return sorted(value for (value,) in db.execute(sql))


async def leave_work(covey, b, repo, cache, flag):
    def write(worker, name):
        return covey.send(worker, f"echo {name} >> answer", task_id=name, **repo.worktree)

    async def accepted():
        return [decision.status for decision in await covey.checks.decisions("verdict-unsent")] == ["accepted"]

    await covey.wait((await write("plain@a", "checkout")).task_id)
    await write("gated@b", "verdict-unsent")
    await asyncio.to_thread(await_start, cache)
    flag.touch()
    await write("plain@b", "coming-home")
    await until_task(covey, "coming-home", lambda task: "fetching its branch" in task.reason)
    b.kill()
    flag.unlink()
    await asyncio.to_thread(let_pass, cache)
    await until(covey, accepted)
    await write("plain@b", "unsent")
    await write("gated@a", "check-running")
    await asyncio.to_thread(await_start, cache)
    await write("gated@a", "check-waiting")
    await until_task(covey, "check-waiting", "checking")
    await covey.send("gated@a", "echo once >> answer", task_id="in-workspace")
    await until_task(covey, "in-workspace", "checking")
    await covey.send("one", _HANG, task_id="running")
    await until_task(covey, "running", "running")
    await covey.send("one", "return 'from the queue'", task_id="queued")
    await covey.send("many", "return turn.handoffs[0].summary", task_id="held", after=["queued"])
    await covey.send("many", _PARENT, task_id="waiting")
    await until_task(covey, "waiting", "waiting")


@pytest.mark.parametrize("upgraded", ["a", "ab"], ids=["beside_a_released_peer", "on_both_nodes"])
async def test_work_that_the_release_left_open_finishes_after_an_upgrade(cluster, released, tmp_path, upgraded):
    repo, cache, flag = Repo(tmp_path / "repo"), tmp_path / "cache", tmp_path / "flag"
    (git := tmp_path / "bin/git").parent.mkdir()
    git.write_text(_SLOW_GIT.format(flag=flag, git=shutil.which("git")))
    git.chmod(0o755)
    profile = gated_profile("gated", cache)
    profile["command"] = [f'test -e "$COVEY_CHECK_CACHE/open" || {{ {profile["command"][0]}; }}']
    coders = {role: coder(role, concurrency=2) for role in ("plain", "gated")}
    scripts = {"one": python_worker("script", concurrency=1), "many": python_worker("script", concurrency=4)}
    a, b = nodes = cluster.mesh(
        a={"workers": coders | scripts, "task_acceptance": acceptance(profile), "env": {"PYTHONPATH": released}},
        b={
            "workers": coders,
            "mesh": {"vouch": {"a": ["owner@a"]}},
            "env": {"PYTHONPATH": released, "PATH": f"{git.parent}:{os.environ['PATH']}"},
        },
    )
    async with a.client() as covey:
        await leave_work(covey, b, repo, cache, flag)
    a.kill()
    assert stored(a, "PRAGMA user_version") == stored(b, "PRAGMA user_version") == [1]
    assert {"assignment", "verdict"} <= set(stored(a, "SELECT kind FROM outbox"))
    assert stored(a, "SELECT status FROM decisions") == ["accepted", "running", "waiting", "waiting"]
    assert stored(a, "SELECT task_id FROM arrivals JOIN tasks ON seq = task") == ["coming-home"]

    before = content_of(database := a.home / "covey.db")
    statements = int(upgrade_in_a_process(shutil.copy(database, tmp_path)).stdout)
    assert upgrade_in_a_process(database, killed_at=statements // 2).returncode == -signal.SIGKILL
    assert content_of(database) == before

    (cache / "open").touch()
    for node in nodes:
        if node.name in upgraded:
            node.env = {}
        await node.restart()
    async with a.client() as covey, asyncio.timeout(90):
        reports = {name: (await covey.wait(name)).report for name in ("queued", "held", "waiting")}
        assert reports == {"queued": "from the queue", "held": "from the queue", "waiting": "from the child"}
        assert [(await covey.wait(name)).state for name in ("running", "check-running")] == ["interrupted"] * 2
        assert (await covey.wait("in-workspace")).verification.label == "verified"
        # The check alone is repeated.
        await covey.retry("check-running")
        for name in ("checkout", "coming-home", "unsent", "verdict-unsent", "check-waiting", "check-running"):
            task = await covey.wait(name)
            assert (name, task.state, task.reason) == (name, "completed", "")
            assert (task.verification.label == "verified") == name.startswith(("verdict", "check-"))
            assert repo.read(task, "answer") == name
        task = await covey.wait((await covey.follow_up("checkout", "echo again >> answer")).task_id)
        assert repo.read(task, "answer") == "checkout\nagain"
        assert not (await covey.status()).set_aside
    assert stored(a, "PRAGMA integrity_check") == ["ok"] and not stored(a, "PRAGMA foreign_key_check")


async def test_work_that_the_release_was_sending_back_gets_its_next_turn_after_an_upgrade(cluster, released, tmp_path):
    async def rejected():
        return [decision.status for decision in await covey.checks.decisions("t")] == ["rejected"]

    repo, cache = Repo(tmp_path / "repo"), tmp_path / "cache"
    profile = gated_profile("gated", cache, attempts=2)
    profile["command"] = [f"test -e mended || {{ {profile['command'][0]}; false; }}"]
    mends = "cat > /dev/null; test -e answer && touch mended; touch answer; echo Done."
    a, b = nodes = cluster.mesh(
        a={"task_acceptance": acceptance(profile), "env": {"PYTHONPATH": released}},
        b={
            "workers": {"gated": coder("gated") | {"command": ["sh", "-c", mends]}},
            "mesh": {"vouch": {"a": ["owner@a"]}},
            "env": {"PYTHONPATH": released},
        },
    )
    async with a.client() as covey:
        await covey.send("gated@b", "Write it.", task_id="t", **repo.worktree)
        await asyncio.to_thread(await_start, cache)
        b.kill()
        await asyncio.to_thread(let_pass, cache)
        await until(covey, rejected)
    a.kill()
    assert stored(a, "SELECT kind FROM outbox") == ["verdict"]
    for node in nodes:
        node.env = {}
        await node.restart()
    assert stored(a, "SELECT status FROM stages WHERE name = 'check' AND turn = 1") == ["sent_back"]
    async with a.client() as covey:
        task = await covey.wait("t", timeout_s=60)
        assert (task.state, task.turns, task.verification.label) == ("completed", 2, "verified")


async def test_a_backup_that_the_release_made_is_restored_and_its_work_goes_on(cluster, released, tmp_path):
    repo, backup, workers = Repo(tmp_path / "repo"), tmp_path / "backup", {"plain": coder("plain")}
    cluster.nodes.append(node := Node(cluster.folder / "a", "a", env={"PYTHONPATH": released}, workers=workers))
    node.start()
    async with node.client() as covey:
        await covey.run("plain", "echo before >> answer", task_id="checkout", **repo.worktree)
        await covey.send("plain", "echo held; sleep 600", task_id="running")
        await until_task(covey, "running", "running")
        assert node.covey("backup", backup, env=node.env).returncode == 0
        await covey.cancel("running")
        await covey.wait("running")
    node.kill()
    node.env = {}
    assert node.covey("restore", backup, "--replace").returncode == 0
    assert stored(node, "PRAGMA user_version") == [1]
    await node.restart()
    async with node.client() as covey:
        assert (await covey.get("running")).reason_code == "restored"
        task = await covey.wait((await covey.follow_up("checkout", "echo after >> answer")).task_id)
        assert repo.read(task, "answer") == "before\nafter"
        assert not (await covey.status()).set_aside
    assert stored(node, "PRAGMA user_version") == [FORMAT_VERSION]
