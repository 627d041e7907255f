"""A turn's ending reaches the disk, whatever it says and whenever it comes."""

import asyncio

from covey_node.clock import Clock
from tests.app.in_process import serving
from tests.cluster import Node, python_worker, until_task

gates = {}


async def gated(turn):
    await gates[turn.task_id].wait()
    return "done"


async def test_stopping_waits_for_an_ending_that_is_being_committed(tmp_path):
    node = Node(tmp_path / "a", "a", workers={"w": python_worker("workers.test_endings:gated")})
    gates["t"] = gate = asyncio.Event()
    async with serving(node, Clock()) as (core, covey):
        await covey.send("w", "", task_id="t")
        await until_task(covey, "t", "running")
        store, sync = core.store, core.store._sync

        async def slow_disk():
            await asyncio.sleep(0.05)
            await sync()

        store._sync = slow_disk
        # The turn ends during the commit that `stop` first waits for.
        store.post(lambda tx: (tx.run("UPDATE tasks SET plain = plain"), gate.set()))
        await core.dispatcher.stop(30, asyncio.Event())
        assert store.reader.column("SELECT state FROM tasks") == ["completed"]


async def test_a_refusal_that_names_a_file_which_is_not_utf8_fails_its_task(cluster):
    node = cluster.node(workers={"w": python_worker("script")})
    async with node.client() as covey:
        await covey.send("w", r"import os; raise errors.NotFound(os.fsdecode(b'caf\xe9'))", task_id="t")
        assert (await covey.wait("t", timeout_s=10)).state == "failed"


async def test_a_fault_in_storing_an_ending_fails_the_task_and_frees_its_worker(tmp_path):
    node = Node(tmp_path / "a", "a", workers={"w": python_worker("echo", persistent=True)})
    async with serving(node, Clock()) as (core, covey):
        run = core.runners["python"]

        async def leaving_a_fault(turn):
            turn.findings.append(lambda tx, row: 1 / (turn.task_id != "faulty"))
            await run(turn)

        core.runners["python"] = leaving_a_fault
        ended = await asyncio.gather(*(covey.run("w", "x", task_id=task_id) for task_id in ("faulty", "next")))
    assert [(task.state, task.reason_code) for task in ended] == [("failed", "internal"), ("completed", "")]
