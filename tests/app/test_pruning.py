import pytest

from covey.errors import TaskIdConflict
from tests.app.in_process import JumpingClock, serving
from tests.app.kit import until_stored
from tests.cluster import Node, python_worker, until_task

WORKERS = {"echo": python_worker("echo"), "script": python_worker("script")}


async def kept_after(days, core):
    core.clock.jump(days)
    await core.store.write(lambda tx: None)
    return set(core.store.reader.column("SELECT task_id FROM tasks"))


async def test_an_ended_task_and_its_id_are_remembered_for_thirty_days(tmp_path):
    async with serving(Node(tmp_path / "a", "a", workers=WORKERS), JumpingClock()) as (core, client):
        await client.run("echo", "first", task_id="old")
        assert await kept_after(29.9, core) == {"old"}
        with pytest.raises(TaskIdConflict):
            await client.send("echo", "second", task_id="old")
        assert await kept_after(0.2, core) == set()
        assert (await client.run("echo", "second", task_id="old")).report == "second"


async def test_earlier_attempts_go_with_their_task(tmp_path):
    async with serving(Node(tmp_path / "a", "a", workers=WORKERS), JumpingClock()) as (core, client):
        await client.run("echo", "x" * 20_000 + "\nRESULT: failed", task_id="twice")
        await client.wait((await client.retry("twice")).task_id)
        sql = "SELECT (SELECT count(*) FROM attempts), (SELECT count(DISTINCT report_of) FROM report_pieces)"
        assert core.store.reader.one(sql) == (1, 2)
        assert await kept_after(31, core) == set()
        assert core.store.reader.one(sql) == (0, 0)


async def test_a_task_is_kept_while_an_open_one_depends_on_it(tmp_path):
    clock = JumpingClock()
    async with serving(Node(tmp_path / "a", "a", workers=WORKERS), clock) as (core, client):
        await client.configure({"tasks.keep_days": 1})
        await client.run("echo", "x", task_id="needed")
        await client.run("echo", "x", task_id="loose")
        await client.send("script", "await asyncio.Event().wait()", task_id="slow", timeout_s=10 * 86_400)
        await client.send("echo", "x", task_id="dependent", after=["needed", "slow"])
        assert await kept_after(2, core) == {"needed", "slow", "dependent"}
        await client.cancel("slow")
        await client.wait("dependent")
        assert await kept_after(2, core) == set()


async def test_an_executor_keeps_an_ending_until_thirty_days_after_its_origin_has_it(tmp_path):
    a, b = Node(tmp_path / "a", "a"), Node(tmp_path / "b", "b", workers=WORKERS)
    async with serving(b, JumpingClock()) as (core, at_b):
        async with serving(a, JumpingClock()) as (_, at_a):
            await at_b.join((await at_a.invite()).invite)
            await at_a.send("script@b", "await asyncio.Event().wait()", task_id="far")
            await until_task(at_a, "far", "running")
        core.clock.jump(1)
        await until_stored(b, "far", "timed_out")
        assert await kept_after(45, core) == {"far"}
        assert await kept_after(20, core) == {"far"}
        async with serving(a, JumpingClock()) as (_, at_a):
            assert (await at_a.wait("far")).state == "timed_out"
            await core.mesh.catch_up_peers()
        assert await kept_after(0, core) == {"far"}
        assert await kept_after(29, core) == {"far"}
        assert await kept_after(2, core) == set()


async def test_a_task_that_cannot_be_pruned_is_named_and_keeps_no_other(tmp_path):
    def poison(tx, row):
        if row.task.task_id == "bad":
            raise ValueError("poison")

    async with serving(Node(tmp_path / "a", "a", workers=WORKERS), JumpingClock()) as (core, client):
        core.pruning.on_pruned.append(poison)
        for task_id in ("bad", "good"):
            await client.run("echo", "x", task_id=task_id)
        await kept_after(31, core)
        assert await kept_after(0, core) == {"bad"}
        assert [entry.kind for entry in (await client.status()).set_aside] == ["step"]
        core.pruning.on_pruned.remove(poison)
        assert await kept_after(31, core) == set()
