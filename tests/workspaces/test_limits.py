"""What a command may take of the machine's memory and processes, and what its task says when it wanted more."""

import os
import sys
from pathlib import Path

import pytest

from covey_node.workspaces import cgroups
from covey_node.workspaces.cgroups import MEMORY, PIDS, Parent
from covey_node.workspaces.limits import Limits
from covey_node.workspaces.processes import process_tree
from tests.checks.parts import acceptance, coder
from tests.cluster import SH, Cluster
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits need Linux")

HOG = "dd if=/dev/zero of=/dev/null bs=80M count=1"
CROWD = "for n in $(seq 40); do sleep 600 & done"
SMALL = {"max_memory_mib": 48, "max_pids": 20, "max_tmp_mib": 2, "sandbox": "auto"}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("limits"))
    workers = {
        "plain": SH | {"sandbox": "auto"},
        "boxed": SH | SMALL,
        "bare": SH | SMALL | {"sandbox": "off"},
        "unready": SH | SMALL | {"setup": CROWD},
        "coder": coder(**SMALL),
    }
    yield cluster.node(workers=workers, task_acceptance=acceptance({"name": "unit", "command": [HOG], "attempts": 1}))
    cluster.close()


@pytest.fixture
async def owner(node):
    async with node.client() as owner:
        yield owner


@pytest.fixture
def groups(node):
    """Lists those that the node has made."""
    if len(parents := cgroups.parents()) < 2:
        pytest.skip("this account may make no cgroups")
    return lambda: [found for p in parents.values() for found in Path(p.path).glob(f"covey-{node.process.pid}-*")]


async def test_a_turn_is_killed_ahead_of_the_node(node, owner):
    for worker in ("plain", "bare"):
        assert (await owner.run(worker, "cat /proc/self/oom_score_adj")).summary.strip() == "1000"
    assert int(Path(f"/proc/{node.process.pid}/oom_score_adj").read_text()) < 1000


async def test_by_default_every_tmpfs_that_a_turn_can_write_is_bounded(owner, bubblewrap):
    script = """findmnt -rnb -t tmpfs -o TARGET,SIZE | while read place size; do
        if [ -d "$place" ] && touch "$place/x" 2>&-; then echo "$place $size"; fi; done"""
    sizes = dict(map(str.split, (await owner.run("plain", script)).summary.splitlines()))
    assert {"/tmp", "/dev/shm"} <= sizes.keys()
    assert all(cgroups.memory_bytes() / 4 < int(size) < cgroups.memory_bytes() * 0.4 for size in sizes.values()), sizes


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
async def test_a_turn_that_fills_its_tmp_fails_with_the_setting(owner, bubblewrap, folder):
    task = await owner.run("boxed", f"head -c 3M /dev/zero > {folder}/big")
    assert task.state == "failed"
    assert "2 MiB in /tmp or in /dev/shm (`workers.boxed.max_tmp_mib`)" in task.reason


@pytest.mark.parametrize("worker", ["boxed", "bare"])
@pytest.mark.parametrize(("script", "setting"), [(HOG, "max_memory_mib"), (CROWD, "max_pids")])
async def test_a_turn_that_meets_its_limit_fails_with_the_setting(owner, groups, worker, script, setting):
    task = await owner.run(worker, script)
    assert (task.state, task.reason_code) == ("failed", "exit_status")
    assert task.reason.startswith("a process") and f"`workers.{worker}.{setting}`" in task.reason
    assert not groups()


async def test_a_turn_that_goes_on_past_a_killed_process_has_a_notice(owner, groups):
    task = await owner.run("boxed", f"{HOG}; echo done")
    assert task.state == "completed"
    assert task.notices == ["a process was killed at its limit of 48 MiB of memory (`workers.boxed.max_memory_mib`)"]
    assert "limit" not in (await owner.run("boxed", "exit 1")).reason


async def test_a_setup_or_a_check_that_meets_its_limit_is_no_shortage(node, owner, groups, tmp_path):
    repo = Repo(tmp_path / "repo")
    unready = await owner.run("unready", "true", **repo.worktree)
    assert unready.reason_code == "setup_failed" and "`workers.unready.max_pids`" in unready.reason
    checked = await owner.run("coder", "echo new > work", **repo.worktree)
    assert checked.state == "failed" and "`workers.coder.max_memory_mib`" in checked.reason
    assert "will be repeated" not in node.log()


async def test_with_no_cgroup_memory_is_held_for_each_process(confinement, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "parents", dict)
    limits, env = Limits(max_memory_mib=48), {"PATH": os.defpath}
    async with process_tree(HOG.split(), cwd=tmp_path, env=env, confinement=confinement, limits=limits) as process:
        assert await process.wait()
    reason = limits.explain((await process.stderr.read()).decode())
    assert reason.startswith("it may have met its limit of 48 MiB of memory (`node.max_memory_mib`)")


def test_doctor_says_what_holds(node, groups):
    said = " ".join(node.covey("doctor").stdout.split())
    assert "MiB for each command, by cgroup v" in said and "4,096 for each command" in said


V1 = "9 8 0:5 {} /sys/fs/cgroup/{} rw shared:3 - cgroup cgroup rw,{}"
V2 = "9 8 0:5 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate"


@pytest.mark.parametrize(
    ("memberships", "mounts", "found"),
    [
        ("0::/a.service", V2, dict.fromkeys((MEMORY, PIDS), Parent("/sys/fs/cgroup/a.service", 2))),
        ("0::/../elsewhere", V2, {}),
        (
            "4:cpu,memory:/pod/a\n0::/",
            f"{V1.format('/pod', 'both', 'cpu,memory')}\n{V1.format('/', 'blkio', 'blkio')}\n{V2}",
            {MEMORY: Parent("/sys/fs/cgroup/both/a", 1), PIDS: Parent("/sys/fs/cgroup", 2)},
        ),
    ],
)
def test_a_process_finds_its_own_groups(memberships, mounts, found):
    assert cgroups.groups_in(memberships, mounts) == found
