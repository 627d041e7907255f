"""SIGKILL of origin and of executor. Every turn appends its task's id to a file, which counts the runs."""

import asyncio
import signal

import pytest

from tests.app.kit import Gate, Runs, until_held, until_stored
from tests.cluster import SH, until, until_linked


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {"sh": SH, "many": SH | {"persistent": False}, "wary": SH | {"on_restart": "not_run"}}
    return shared_cluster.mesh(a={}, b={"workers": workers})


@pytest.fixture
async def stage(mesh, tmp_path):
    class Stage:
        a, b = mesh
        runs, gate = Runs(tmp_path), Gate(tmp_path)
        quick, held = f"{runs.note}; echo done", f"{runs.note}; {gate.wait}; echo done"

    async with Stage.a.client() as Stage.at_a, Stage.b.client() as Stage.at_b:
        await until_linked(Stage.at_a, "b")
        yield Stage


async def test_an_origin_killed_before_the_turn_sends_what_it_had_accepted(stage):
    # One assignment is on its way to a frozen executor, which may or may not read it. One never leaves.
    stage.b.process.send_signal(signal.SIGSTOP)
    await stage.at_a.send("sh@b", stage.quick, task_id="in-flight")
    stage.b.kill()
    await until_linked(stage.at_a, "b", connected=False)
    await stage.at_a.send("sh@b", stage.quick, task_id="unsent")
    await asyncio.gather(stage.a.restart(), stage.b.restart())
    assert [(await stage.at_a.wait(name)).report for name in ("in-flight", "unsent")] == ["done\n"] * 2
    assert stage.runs.order() == ["in-flight", "unsent"]


async def test_an_origin_killed_during_the_turn_finds_it_still_running(stage):
    await stage.at_a.send("sh@b", stage.held, task_id="goes-on")
    await until_held(stage.at_a, "goes-on")
    waiting = asyncio.create_task(stage.at_a.wait("goes-on"))
    await stage.a.restart()
    assert (await stage.at_a.send("sh@b", stage.held, task_id="goes-on")).state == "running"
    stage.gate.open()
    assert (await waiting).report == "held\ndone\n"
    assert stage.runs.order() == ["goes-on"]


async def test_a_result_that_its_origin_missed_survives_a_kill_of_both_and_arrives_once(stage):
    await stage.at_a.send("sh@b", stage.held, task_id="missed")
    await stage.at_a.send("sh@b", stage.quick, task_id="dependent", after=["missed"])
    await until_held(stage.at_a, "missed")
    stage.a.kill()
    stage.gate.open()
    await until_stored(stage.b, "missed", "completed")
    await asyncio.gather(stage.b.restart(), stage.a.restart())
    assert (await stage.at_a.wait("missed")).report == "held\ndone\n"
    assert (await stage.at_a.wait("dependent")).state == "completed"
    assert stage.runs.order() == ["missed", "dependent"]


async def test_after_the_turn_a_kill_of_either_changes_nothing_and_a_repeat_runs_nothing(stage):
    ended = await stage.at_a.run("sh@b", stage.quick, task_id="ended")
    for victim in (stage.a, stage.b):
        await victim.restart()
        assert await stage.at_a.run("sh@b", stage.quick, task_id="ended") == ended
    await stage.at_a.run("sh@b", stage.quick, task_id="next")
    assert stage.runs.order() == ["ended", "next"]


async def test_a_killed_executor_interrupts_the_started_turn_and_runs_the_queued_ones(stage):
    for worker in ("sh", "wary"):
        await stage.at_a.send(f"{worker}@b", stage.held, task_id=f"{worker}-started")
        await until_held(stage.at_a, f"{worker}-started")
        await stage.at_a.send(f"{worker}@b", stage.quick, task_id=f"{worker}-queued")
    await stage.at_b.send("sh", stage.quick, task_id="local-queued")
    await until_stored(stage.b, "wary-queued", "queued")
    await stage.b.restart()

    started = await stage.at_a.wait("sh-started")
    assert (started.state, started.reason_code, started.report) == ("interrupted", "restart", "held\n")
    assert (await stage.at_a.wait("sh-queued")).state == "completed"
    assert (await stage.at_b.wait("local-queued")).state == "completed"
    assert (await stage.at_a.wait("wary-queued")).state == "not_run"
    assert (await stage.at_a.run("sh@b", stage.held, task_id="sh-started")).state == "interrupted"
    assert stage.runs.counts() == {"sh-started": 1, "wary-started": 1, "sh-queued": 1, "local-queued": 1}

    stage.gate.open()
    for _ in range(2):
        await stage.at_a.retry("sh-started", attempt=1)
    retried = await stage.at_a.wait("sh-started")
    assert (retried.state, retried.attempt, stage.runs.counts()["sh-started"]) == ("completed", 2, 2)


async def test_kills_in_the_middle_of_a_stream_of_tasks_lose_none_and_repeat_none(stage):
    async def keep_sending(lane):
        ended = []
        while not enough.is_set():
            ended.append(await stage.at_a.run("many@b", stage.quick, task_id=f"stream-{lane}-{len(ended)}"))
        return ended

    async def some_more_have_run():
        wanted = len(stage.runs.order()) + 20

        async def have_run():
            return len(stage.runs.order()) >= wanted

        await until(stage.at_a, have_run)

    enough = asyncio.Event()
    lanes = asyncio.gather(*map(keep_sending, range(12)))
    for victim in (stage.b, stage.a):
        await some_more_have_run()
        await victim.restart()
    await some_more_have_run()
    enough.set()
    tasks, counts = [task for lane in await lanes for task in lane], stage.runs.counts()
    assert set(counts.values()) == {1}
    assert {task.state for task in tasks} <= {"completed", "interrupted"}
    assert {task.task_id for task in tasks if task.state == "completed"} <= counts.keys()
    assert counts.keys() <= {task.task_id for task in tasks}
