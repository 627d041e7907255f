"""Free time, on a node whose clock can jump."""

from tests.app.in_process import JumpingClock, serving
from tests.cluster import Node, python_worker, until_task

HOUR = 1 / 24


def node_with(tmp_path, **free_time):
    worker = python_worker("memory.workers:diarist", persistent=True)
    workers = {"rook": worker | {"free_time": free_time, "closing_turn": True}, "plain": worker}
    return Node(tmp_path / "a", "a", workers=workers)


async def after(days, clock, core, client):
    """All tasks, newest first, once what the jump set off has been stored."""
    clock.jump(days)
    await core.store.write(lambda _: None)
    return (await client.list_tasks()).tasks


async def test_an_idle_worker_is_woken_within_a_daily_budget_that_a_restart_does_not_renew(tmp_path):
    node, clock = node_with(tmp_path, turns_per_day=2, idle_minutes=60), JumpingClock()
    async with serving(node, clock) as (core, client):
        assert not await after(0.9 * HOUR, clock, core, client)
        for count in (1, 2):
            tasks = await after(1.1 * HOUR, clock, core, client)
            assert [(task.worker, task.kind, task.session) for task in tasks] == [("rook", "free_time", "main")] * count
            refusal, *tools = (await client.wait(tasks[0].task_id)).report.split()
            assert refusal == "WrongState" and "remember" in tools and "delegate" not in tools
        assert (await client.memory.recall("learned")).total == 2 and (await client.status()).open_watchers == 0
        assert len(await after(5 * HOUR, clock, core, client)) == 2
    async with serving(node, clock) as (core, client):
        assert len(await after(5 * HOUR, clock, core, client)) == 2
        assert len(await after(13 * HOUR, clock, core, client)) == 3


async def test_work_puts_free_time_off_and_stops_it(tmp_path):
    prompt = "await asyncio.Event().wait()"
    node, clock = node_with(tmp_path, turns_per_day=9, idle_minutes=60, prompt=prompt), JumpingClock()
    async with serving(node, clock) as (core, client):
        await client.configure({"workers.rook.closing_turn": False})
        await after(0.9 * HOUR, clock, core, client)
        await client.run("rook", "return 'work'")
        assert len(await after(0.9 * HOUR, clock, core, client)) == 1
        free, _ = await after(0.2 * HOUR, clock, core, client)
        await until_task(client, free.task_id, "running")

        work = await client.run("rook", "return 'work'")
        free = await client.get(free.task_id)
        assert (free.state, work.outcome) == ("cancelled", "completed") and free.ended_at <= work.started_at

        await client.configure({"workers.rook.free_time.turns_per_day": 0})
        assert len(await after(3, clock, core, client)) == 3
