"""Bundles between nodes: cut, resumed, kept small, and refused when too large or malformed."""

import asyncio
import contextlib
import io
import random
import re
import subprocess

import pytest

from covey.errors import GitFailed, LimitExceeded
from covey.git import Repository
from covey.limits import MIB
from tests.cluster import free_address
from tests.worktrees.repos import SANDBOXED_SH, Repo


class Cutter:
    """Forwards to a listener. The first connection that carries much in each direction is stalled, then cut."""

    def __init__(self, target):
        self.target, self.stalled, self.cut, self._uncut = target, asyncio.Queue(), asyncio.Semaphore(0), {"in", "out"}

    async def serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            their_reader, their_writer = await asyncio.open_connection(*self.target.split(":"))
            await asyncio.gather(self._pump("in", reader, their_writer), self._pump("out", their_reader, writer))

    async def _pump(self, way, reader, writer):
        carried = 0
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if (carried := carried + len(data)) > 2.5 * MIB and way in self._uncut:
                    self._uncut.remove(way)
                    self.stalled.put_nowait(way)
                    await self.cut.acquire()
                    return
                writer.write(data)
                await writer.drain()


async def test_a_bundle_holds_up_nothing_is_resumed_after_a_cut_and_has_only_what_is_lacking(cluster, repo):
    listen, front = free_address(), free_address()
    cutter = Cutter(listen)
    repo.commit({"big": random.Random(0).randbytes(4 * MIB)})
    async with await asyncio.start_server(cutter.serve, *front.split(":")):
        a, b = await asyncio.to_thread(
            cluster.mesh,
            a={"listen": {"mesh": listen, "advertise": front}},
            b={"listen": {"mesh": "off"}, "workers": {"sh": SANDBOXED_SH}},
        )
        async with a.client() as client:
            task = await client.send("sh@b", f"head -c {4 * MIB} /dev/urandom > result", **repo.worktree)
            for way in ("out", "in"):
                assert await cutter.stalled.get() == way
                assert (await client.run("sh@b", "echo through")).report == "through\n"
                assert not (await client.get(task.task_id)).ended_at
                cutter.cut.release()
            task = await client.wait(task.task_id)
            assert repo.git("cat-file", "-s", f"{task.worktree.branch}:result") == str(4 * MIB)
            repo.commit({"small": "x"})
            small = await client.run("sh@b", "echo y > small", **repo.worktree)
            for node in (a, b):
                fetches = re.findall(r"bundle of (\d+) bytes from \w+, from byte (\d+)", node.log())
                (size, first), (_, resumed), (later_size, _) = [tuple(map(int, fetch)) for fetch in fetches]
                assert first == 0 < resumed < size < 5 * MIB and later_size < 2000

            await client.configure({"worktrees.max_bundle_mib": 1})
            lost = await client.follow_up(small.task_id, f"head -c {2 * MIB} /dev/urandom > result")
            lost = await client.wait(lost.task_id)
            assert (lost.state, lost.reason_code) == ("failed", "branch_lost")
            repo.commit({"big": random.Random(1).randbytes(2 * MIB)})
            with pytest.raises(LimitExceeded, match="more than 1 MiB"):
                await client.send("sh@b", "true", **repo.worktree)
        a.kill(), b.kill()


async def bundle_of(repo, commit, haves=()):
    await Repository(repo.path).write_bundle(commit, haves, bundle := io.BytesIO(), MIB)
    return bundle


async def test_git_itself_reads_a_bundle(repo, tmp_path):
    base, head = repo.git("rev-parse", "HEAD"), repo.commit({"b": "b"})
    (tmp_path / "b.bundle").write_bytes((await bundle_of(repo, head, [base, "f" * 40])).getvalue())
    assert f"requires this ref:\n{base}" in repo.git("bundle", "verify", tmp_path / "b.bundle")


async def test_a_bundle_with_a_malformed_tree_or_a_gap_is_refused(repo, tmp_path):
    target = Repository(Repo(tmp_path / "other", {"other": ""}).path)
    base, head = repo.git("rev-parse", "HEAD"), repo.commit({"b": "b"})
    with pytest.raises(GitFailed):
        await target.read_bundle(await bundle_of(repo, head, [base]), head)
    entry = f"100644 blob {repo.git('rev-parse', 'HEAD:b')}\t.git\n"
    tree = subprocess.check_output(["git", "-C", repo.path, "mktree"], input=entry, text=True).strip()
    commit = repo.git("commit-tree", "-m", "bad", tree)
    with pytest.raises(GitFailed, match="fsck"):
        await target.read_bundle(await bundle_of(repo, commit), commit)
