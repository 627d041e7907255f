"""A node that is really short of descriptors or memory, and work that only says so or is short by itself."""

import asyncio
import resource

import psutil
import pytest

from tests.checks.parts import acceptance, coder, statuses
from tests.cluster import SH, Cluster, until_task
from tests.worktrees.repos import Repo

FULL = "echo 'write error: No space left on device' >&2; exit 1"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("limits"))
    workers = {"sh": SH, "coder": coder(), "unready": SH | {"setup": FULL}}
    yield cluster.node(workers=workers, task_acceptance=acceptance({"name": "unit", "command": [FULL], "attempts": 1}))
    cluster.close()


def no_more_descriptors(process):
    return resource.RLIMIT_NOFILE, process.num_fds() + 2


def no_more_memory(process):
    return resource.RLIMIT_AS, process.memory_info().vms + 2**23


@pytest.mark.parametrize(("lacks", "limit"), [("file descriptors", no_more_descriptors), ("memory", no_more_memory)])
async def test_work_waits_until_the_limit_is_raised_and_can_be_cancelled_meanwhile(node, tmp_path, lacks, limit):
    process = psutil.Process(node.process.pid)
    async with node.client() as client:
        await client.run("sh", "true")
        which, most = limit(process)
        process.rlimit(which, (most, (before := process.rlimit(which))[1]))
        try:
            while lacks not in (await client.status()).short_of:
                await asyncio.sleep(0.1)
            wanted, unwanted = [await client.send("sh", f"echo {name} >> {tmp_path}/ran") for name in "ab"]
            await until_task(client, wanted.task_id, lambda task: task.reason.endswith(f"short of {lacks}"))
            await client.cancel(unwanted.task_id)
            assert (await client.wait(unwanted.task_id)).state == "cancelled"
        finally:
            process.rlimit(which, before)
        task = await client.wait(wanted.task_id)
    assert (task.state, task.turns, (tmp_path / "ran").read_text()) == ("completed", 1, "a\n")


@pytest.mark.parametrize("script", [FULL, "ulimit -n 3; cat /dev/null", "ulimit -v 2000; cat /dev/null"])
async def test_a_worker_that_is_short_by_itself_fails_and_is_not_run_again(node, tmp_path, script):
    async with node.client() as client:
        task = await client.run("sh", f"echo once >> {tmp_path}/ran; {script}")
    assert (task.state, task.reason_code, (tmp_path / "ran").read_text()) == ("failed", "exit_status", "once\n")


async def test_tests_or_a_setup_that_only_say_that_the_disk_is_full_fail(node, tmp_path):
    repo = Repo(tmp_path / "repo")
    async with node.client() as client:
        checked = await client.run("coder", "echo new > work", **repo.worktree)
        assert (checked.state, await statuses(client, checked)) == ("failed", [("rejected", "exit_status")])
        assert (await client.run("unready", "true", **repo.worktree)).reason_code == "setup_failed"
        assert not (await client.status()).short_of
