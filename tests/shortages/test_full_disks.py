"""Work on a file system that is really full, of bytes or of inodes."""

import asyncio
import re
import signal

import httpx
import pytest

from tests.checks.parts import acceptance, coder, statuses
from tests.cluster import SH, free_address, python_worker, until_task
from tests.shortages.disks import small_disk
from tests.shortages.gates import Gate
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system

WORKERS = {"sh": SH | {"persistent": False, "concurrency": 1}, "echo": python_worker("echo"), "coder": coder()}
GREEDY = {"name": "greedy", "command": ["cat /dev/zero > all"], "attempts": 1}


@pytest.fixture(params=["tmpfs-bytes", "ext4-bytes", "tmpfs-inodes"])
async def disk(request, cluster):
    """Its `fill` uses up what `lacks` names."""
    kind, what = request.param.split("-")
    settings = {"listen": {"http": free_address(), "mesh": "off"}, "node": {"shutdown_grace_s": 0}}
    with small_disk(cluster, kind, 48, workers=WORKERS, task_acceptance=acceptance(GREEDY), **settings) as disk:
        disk.lacks = "disk space" if what == "bytes" else "inodes"
        disk.fill = disk.fill if what == "bytes" else disk.use_up_inodes
        # As on any node that has run for a while, the store writes over its old log, and so goes on when others cannot.
        async with disk.client() as owner:
            while (disk.path / "covey.db").stat().st_size < 2_000_000:
                await owner.run("echo", "x" * 100_000)
        yield disk


on_one_disk = pytest.mark.parametrize("disk", ["ext4-bytes"], indirect=True)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


async def until_met(node):
    """The log says so even where nothing can be stored."""
    async with asyncio.timeout(60):
        while not re.search("(?i)no space|disk is full|short of|is failed|be captured", node.log()):
            await asyncio.sleep(0.05)


async def test_work_whose_turn_ends_on_a_full_disk_is_whole_on_its_branch_before_its_dependent_runs(disk, gate, repo):
    async with disk.client() as owner:
        first = await owner.send("sh", f"seq 50000 >> work; {gate.script}", task_id="first", **repo.worktree)
        look = f"git -C {repo.path} show {first.worktree.branch}:work | wc -l"
        await owner.send("sh", look, task_id="dependent", after=["first"])
        await gate.reached()
        disk.fill()
        gate.open()
        await until_met(disk.node)
        disk.make_room()
        first, dependent = await owner.wait("first"), await owner.wait("dependent")
    assert (first.state, first.worktree.omitted, first.reason) == ("completed", "", "")
    assert dependent.report == "50000\n"


async def test_queued_tasks_wait_and_then_run_once_each_in_order(disk, gate, tmp_path):
    async with disk.client() as owner:
        await owner.send("sh", gate.script)
        queued = [await owner.send("sh", f"echo {number} >> {tmp_path}/ran") for number in range(30)]
        await gate.reached()
        disk.fill()
        gate.open()
        await until_met(disk.node)
        disk.make_room()
        ended = [await owner.wait(task.task_id) for task in queued]
    assert {(task.state, task.turns, task.reason) for task in ended} == {("completed", 1, "")}
    assert (tmp_path / "ran").read_text().split() == [str(number) for number in range(30)]


async def test_a_branch_comes_home_when_there_is_room_for_it(cluster, disk, gate, repo):
    peer = cluster.node("peer", workers={"sh": SH})
    async with disk.client() as owner, peer.client() as other:
        await owner.join((await other.invite()).invite)
        await owner.send("sh@peer", f"seq 50000 >> work; {gate.script}", task_id="away", **repo.worktree)
        await gate.reached()
        disk.fill()
        gate.open()
        await until_met(disk.node)
        disk.make_room()
        task = await owner.wait("away")
    assert (task.state, task.worktree.delivered) == ("completed", True), task.reason
    assert len(repo.read(task, "work").split()) == 50000


@on_one_disk
async def test_a_cancel_of_a_task_that_has_ended_on_its_peer_says_that_it_came_too_late(cluster, disk, gate, repo):
    peer = cluster.node("peer", workers={"sh": SH})
    async with disk.client() as owner, peer.client() as other:
        await owner.join((await other.invite()).invite)
        await owner.send("sh@peer", f"seq 50000 >> work; {gate.script}", task_id="away", **repo.worktree)
        await gate.reached()
        disk.fill()
        gate.open()
        await until_task(owner, "away", "checking")
        said = disk.covey("task", "cancel", "away")
        disk.make_room()
        task = await owner.wait("away")
    assert (task.state, task.cancel_cause, task.worktree.delivered) == ("completed", "", True)
    assert "too late" in said and "too late" in task.notices[0]


async def test_the_node_says_what_it_lacks_and_waiting_work_can_be_cancelled(disk, gate, repo):
    readyz = f"http://{disk.node.listen['http']}/readyz"
    async with disk.client() as owner, httpx.AsyncClient(trust_env=False) as web:
        await owner.send("sh", f"seq 50000 >> work; {gate.script}", task_id="capturing", **repo.worktree)
        await owner.send("sh", "true", task_id="queued")
        await gate.reached()
        disk.fill()
        gate.open()
        reason = f"waiting, since the machine is short of {disk.lacks}"
        for name in ("capturing", "queued"):
            await until_task(owner, name, lambda task: task.reason == reason)
        unready = await web.get(readyz)
        assert (unready.status_code, f"short of {disk.lacks}" in unready.text) == (503, True)
        assert re.search(f"short of +{disk.lacks}", disk.covey("status"))

        for name in ("queued", "capturing"):
            await owner.cancel(name)
            assert (task := await owner.wait(name)).state == "cancelled"
        assert "is still in" in task.worktree.omitted

        disk.make_room()
        after = await owner.wait((await owner.follow_up("capturing", "true")).task_id)
        assert len(repo.read(after, "work").split()) == 50000
        assert ((await web.get(readyz)).status_code, list((await owner.status()).short_of)) == (200, [])


@on_one_disk
async def test_a_node_stops_while_work_waits_and_repeats_no_turn(disk, gate, repo, tmp_path):
    async with disk.client() as owner:
        await owner.send("sh", f"echo once | tee -a {tmp_path}/ran > work; {gate.script}", task_id="t", **repo.worktree)
        await owner.send("sh", "echo later", task_id="queued")
        await gate.reached()
        disk.fill()
        gate.open()
        await until_task(owner, "t", lambda task: "short of" in task.reason)
    assert disk.node.kill(signal.SIGTERM) == 0
    disk.make_room()
    await disk.node.restart()
    async with disk.client() as owner:
        assert (await owner.wait("queued")).report == "later\n"
        task = await owner.get("t")
    assert (task.state, "is still in" in task.worktree.omitted) == ("interrupted", True)
    assert (tmp_path / "ran").read_text() == "once\n"


@on_one_disk
async def test_tests_that_fill_the_disk_themselves_are_rejected_and_other_work_goes_on(disk, repo):
    async with disk.client() as owner:
        task = await owner.run("coder", "echo new > work", **repo.worktree)
        assert (task.state, [status for status, _ in await statuses(owner, task)]) == ("failed", ["rejected"])
        assert (await owner.run("sh", "echo room")).report == "room\n"
