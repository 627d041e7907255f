"""A node whose home is on a small tmpfs, in a mount namespace that the test makes."""

import asyncio
import contextlib
import subprocess

import pytest

from covey.errors import NotFound, StorageFailed
from tests.cluster import python_worker, until, until_task
from tests.shortages.disks import small_disk

pytestmark = pytest.mark.system

WORKERS = {"echo": python_worker("echo"), "script": python_worker("script")}


@pytest.fixture
def small(cluster):
    with small_disk(cluster, "tmpfs", 8, workers=WORKERS) as disk:
        yield disk.node, disk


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
    async with disk.client() as owner, peer.client() as sender, gate() as (held, turns):
        await sender.join((await owner.invite()).invite)
        await owner.send("script", held, task_id="own")
        await let_end(await turns.get(), "early")
        await owner.wait("own")
        await sender.send("script@small", held, task_id="ends-meanwhile")
        turn = await turns.get()
        await until_task(sender, "ends-meanwhile", "running")

        logged_before = len(peer.log())
        disk.fill()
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

        disk.make_room()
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
    async with disk.client() as owner:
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
