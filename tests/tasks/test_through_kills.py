"""Work with structure, while nodes are killed."""

import asyncio

from tests.cluster import asks, python_worker, until, until_task
from tests.tasks.scripts import HANG

WORKERS = {"workers": {"py": python_worker("script", concurrency=64)}}


async def test_a_waiting_parent_is_resumed_after_a_restart_and_may_not_redo_interrupted_work(cluster):
    a, b = cluster.mesh(a=WORKERS, b=WORKERS)
    cut_once = f"if turn.attempt == 1: {HANG}\nreturn 'redone'"
    script = f"""
        if turn.number == 1:
            await covey.run("py@b", {cut_once!r}, task_id="near", required=True)
            await covey.run("py@a", {HANG!r}, task_id="far")
        elif turn.number == 2:
            for redo in (covey.retry("near"), covey.follow_up("near", "again")):
                try:
                    await redo
                except errors.PermissionDenied:
                    await turn.write("may not redo. ")
        return turn.prompt if turn.number > 1 else "planned"
    """
    async with a.client() as covey:
        await covey.send("py@b", script, task_id="parent")

        async def in_place():
            return [task.state for task in (await covey.tree("parent")).tasks] == ["waiting", "running", "running"]

        await until(covey, in_place)
        b.kill()
        await covey.cancel("far")
        await covey.wait("far")
        assert (await covey.tree("parent")).unreachable == ["b"]
        await b.restart()

        parent = await until_task(covey, "parent", asks)
        assert parent.report.count("may not redo.") == 2
        assert parent.report.count("Ask the user before you redo") == 1
        assert (await covey.get("near")).requirement.state == "indeterminate"
        await asyncio.gather(a.restart(), b.restart())
        assert [need.task_id for need in (await covey.status()).attention] == ["near"]
        await until(covey, lambda: linked(covey))
        await covey.retry("near")
        assert (await covey.wait("parent")).outcome == "completed"
        endings = [(entry.task_id, entry.state) for entry in await covey.inbox("parent") if entry.kind == "ending"]
        assert endings == [(name, "read") for name in ("near", "far", "near")]


async def linked(covey):
    return all(peer.connected for peer in await covey.peers())


async def test_a_fan_out_is_told_once_of_each_part_whichever_nodes_are_killed(cluster, tmp_path):
    a, b, c = cluster.mesh(a=WORKERS, b=WORKERS, c=WORKERS)
    runs = tmp_path / "runs"
    part = f"with open({str(runs)!r}, 'a') as runs: runs.write(turn.task_id + '\\n')\nreturn 'ran'"
    script = f"""
        if turn.number == 1:
            await covey.send("py@c", {HANG!r}, task_id="gate")
            await asyncio.gather(*(
                covey.run("py@" + "ac"[n % 2], {part!r}, task_id=f"k{{n}}", after_any=["gate"]) for n in range(300)
            ))
            return ""
        return " ".join(handoff.task_id + "=" + handoff.state for handoff in turn.handoffs)
    """
    async with a.client() as covey:
        await covey.send("py@b", script, task_id="parent")
        await until_task(covey, "parent", "waiting")
        await covey.cancel("gate")
        for victim, progress in ((b, 20), (c, 80), (a, 140)):

            async def far_enough(progress=progress):
                return runs.exists() and len(runs.read_text().split()) >= progress

            await until(covey, far_enough)
            await victim.restart()
        parent = await covey.wait("parent")
        told = [word.split("=") for word in (await covey.output("parent")).split()]
    ran = runs.read_text().split()
    assert parent.turns == 2 and len(ran) == len(set(ran))
    assert [name for name, _ in told] == [*(f"k{n}" for n in range(300)), "gate"]
    assert all(state == "interrupted" or (state == "completed" and name in ran) for name, state in told[:-1])
