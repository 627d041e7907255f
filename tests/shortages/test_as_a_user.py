"""A turn ends while its node is really at a limit. Root has none on processes, so the node runs as another account."""

import asyncio
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.checks.parts import acceptance
from tests.cluster import SH, Node, until_task
from tests.shortages.gates import Gate
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system

ACCOUNT = 54321
# It may read everything, since Python may be installed in root's home.
AS_IT = [
    *("setpriv", f"--reuid={ACCOUNT}", f"--regid={ACCOUNT}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]


@pytest.fixture
def folder():
    """Outside `tmp_path`, whose parents are closed to others."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def prlimit(node, *options):
    return subprocess.check_output([*AS_IT, "prlimit", f"--pid={node.process.pid}", *options], text=True).strip()


@pytest.mark.parametrize(("lacks", "limit"), [("processes", "nproc"), ("file descriptors", "nofile"), ("memory", "as")])
async def test_work_is_captured_and_checked_once_the_limit_is_raised(folder, lacks, limit):
    settings = {"workers": {"sh": SH | {"role": "coder"}}, "node": {"sandbox": "off"}}
    profile = {"name": "unit", "command": ["test -s work"]}
    node = Node(folder / "home", "a", env={"HOME": str(folder)}, task_acceptance=acceptance(profile), **settings)
    repo, gate = Repo(folder / "repo"), Gate(folder)
    subprocess.run(["chown", "-R", str(ACCOUNT), folder], check=True)
    subprocess.run(["chown", "0", repo.path, repo.path / ".git"], check=True)
    subprocess.run(["chmod", "a+w", repo.path / ".git"], check=True)
    (folder / ".gitconfig").write_text("[safe]\ndirectory = *\n")
    node.wrapper = AS_IT
    node.start()
    try:
        async with node.client() as client:
            await client.send("sh", f"seq 500 >> work; {gate.script}", task_id="t", **repo.worktree)
            await gate.reached()
            before = prlimit(node, f"--{limit}", "--noheadings", "--output=SOFT")
            most = psutil.Process(node.process.pid).memory_info().vms + 2**23 if limit == "as" else 10
            prlimit(node, f"--{limit}={most}:")
            while lacks not in (await client.status()).short_of:
                await asyncio.sleep(0.1)
            gate.open()
            await until_task(client, "t", lambda task: "waiting" in task.reason or task.ended_at)
            prlimit(node, f"--{limit}={before}:")
            task = await client.wait("t")
    finally:
        node.kill()
    assert (task.state, task.verification.label) == ("completed", "verified"), task.reason
    assert len(repo.read(task, "work").split()) == 500
