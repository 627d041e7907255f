"""A node whose home is on a small tmpfs, in a mount namespace that the test makes."""

import asyncio
import contextlib
import errno
import subprocess
from pathlib import Path

import pytest

from covey import Client
from covey.credentials import OWNER_CREDENTIAL_FILE
from covey.errors import NotFound, StorageFailed
from tests.cluster import Node, python_worker, until, until_task

pytestmark = pytest.mark.system

WORKERS = {"echo": python_worker("echo"), "script": python_worker("script")}


@pytest.fixture
def small(cluster):
    """The node, and its home as it can be reached from outside the namespace."""
    node = Node(cluster.folder / "small", "small", workers=WORKERS)
    cluster.nodes.append(node)
    node.may_err = True
    hold = 'mount -t tmpfs -o size=8m,mode=700 tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--mount", "sh", "-c", hold, node.home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        disk = Path(f"/proc/{holder.pid}/root{node.home}")
        (disk / "covey.toml").write_text((node.home / "covey.toml").read_text())
        node.wrapper = ["nsenter", "--mount", "--target", str(holder.pid)]
        node.start()
        yield node, disk


def fill(disk):
    with (disk / "ballast").open("ab", buffering=0) as ballast, pytest.raises(OSError) as full:
        for _ in range(4096):
            ballast.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def owner_of(disk):
    return Client(credential=(disk / OWNER_CREDENTIAL_FILE).read_text().strip())


@contextlib.asynccontextmanager
async def gate():
    """Gives a script that says when its turn has begun and then waits, and a queue of the turns' connections."""
    turns = asyncio.Queue()
    async with await asyncio.start_server(lambda *ends: turns.put_nowait(ends), "127.0.0.1") as server:
        script = f"""
            reader, writer = await asyncio.open_connection("127.0.0.1", {server.sockets[0].getsockname()[1]})
            said = await reader.readline()
            writer.close()
            return said.decode()
        """
        yield script, turns


async def let_end(turn, report):
    reader, writer = turn
    writer.write(f"{report}\n".encode())
    await reader.read()
    writer.close()


async def test_a_full_disk_acknowledges_nothing_and_the_node_recovers_with_room(cluster, small):
    node, disk = small
    peer = cluster.node("peer")
    async with owner_of(disk) as owner, peer.client() as sender, gate() as (held, turns):
        await sender.join((await owner.invite()).invite)
        await owner.send("script", held, task_id="own")
        await let_end(await turns.get(), "early")
        await owner.wait("own")
        await sender.send("script@small", held, task_id="ends-meanwhile")
        turn = await turns.get()
        await until_task(sender, "ends-meanwhile", "running")

        logged_before = len(peer.log())
        fill(disk)
        with pytest.raises(StorageFailed, match="disk is full"):
            await owner.send("script", held, task_id="refused")
        with pytest.raises(StorageFailed, match="disk is full"):
            await owner.items.add("refused too")
        await let_end(turn, "kept in memory")
        await sender.send("script@small", held, task_id="from-peer")

        async def was_turned_away():
            return "The link to small is down" in peer.log()[logged_before:]

        await until(sender, was_turned_away)
        assert [seen.outbox for seen in await sender.peers() if seen.name == "small"] == [1]
        assert (await sender.get("from-peer")).state == "queued"
        assert (await sender.get("ends-meanwhile")).state == "running"
        assert (await owner.get("own")).report == "early\n"
        assert turns.empty()
        assert "Nothing can be stored: database or disk is full" in node.log()

        (disk / "ballast").unlink()
        assert (await sender.wait("ends-meanwhile")).report == "kept in memory\n"
        await let_end(await turns.get(), "delivered")
        assert (await sender.wait("from-peer")).report == "delivered\n"
        with pytest.raises(NotFound):
            await owner.get("refused")
        assert (await owner.run("echo", "room again", task_id="refused")).report == "room again"
        assert turns.empty()
    assert "Traceback" not in node.log()


async def test_all_that_was_acknowledged_until_the_disk_filled_survives_a_kill(small):
    node, disk = small
    async with owner_of(disk) as owner:
        sends = [owner.send("echo", f"{n} {'x' * 100_000}", task_id=f"t{n}.") for n in range(120)]
        answers = []
        for at in range(0, len(sends), 4):
            answers += await asyncio.gather(*sends[at : at + 4], return_exceptions=True)
        refused = {n for n, answer in enumerate(answers) if isinstance(answer, StorageFailed)}
        assert 0 < len(refused) < len(sends)
        node.kill()
        subprocess.run([*node.wrapper, "mount", "-o", "remount,size=64m", node.home], check=True)
        await node.restart()
        stored = (await owner.list_tasks(page_size=200)).tasks
        assert {task.task_id for task in stored} == {f"t{n}." for n in range(len(sends)) if n not in refused}
        assert {(await owner.wait(task.task_id)).state for task in stored} <= {"completed", "interrupted"}
