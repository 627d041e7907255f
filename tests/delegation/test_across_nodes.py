"""Tasks whose origin and executor differ."""

import asyncio
import contextlib
import hashlib

import pytest

from covey.errors import LimitExceeded, UnknownWorker
from covey.limits import MAX_PROMPT_BYTES, MAX_REPORT_BYTES, PAGE_CHARS
from tests.app.kit import Gate, Runs, stored_states, until_stored
from tests.cluster import SH, python_worker, until_linked, until_task


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {"sh": SH | {"persistent": False}, "echo": python_worker("echo"), "script": python_worker("script")}
    return shared_cluster.mesh(a={"workers": workers}, b={"workers": workers})


@pytest.fixture
async def owner(mesh):
    async with mesh[0].client() as owner:
        await until_linked(owner, "b")
        yield owner


@pytest.mark.parametrize("node", ["a", "b"])
async def test_200_identical_sends_racing_from_several_clients_run_once(mesh, tmp_path, node):
    runs = Runs(tmp_path)
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(mesh[0].client()) for _ in range(8)]
        racing = [
            clients[n % 8].run(f"sh@{node}", f"{runs.note}; echo $$", task_id=f"raced-{node}") for n in range(200)
        ]
        tasks = await asyncio.gather(*racing)
    assert (tasks[0].state, runs.order()) == ("completed", [f"raced-{node}"])
    assert tasks == [tasks[0]] * 200


async def test_a_users_request_racing_through_two_nodes_is_one_task(mesh, owner, tmp_path):
    user, runs = await owner.add_user("twice"), Runs(tmp_path)
    async with mesh[0].client(user) as at_a, mesh[1].client(user) as at_b:
        first, second = await asyncio.gather(*(at.run("sh@b", runs.note, task_id="both") for at in (at_a, at_b)))
    assert (first.created_at, second.state, runs.order()) == (second.created_at, "completed", ["both"])


async def test_live_output_and_a_cancel_cross_nodes(owner, tmp_path):
    gate = Gate(tmp_path)
    task = await owner.send("sh@b", f"{gate.wait}; {gate.wait}")
    output = owner.follow(task.task_id)
    assert await anext(output) == "held\n"
    gate.open()
    assert await anext(output) == "held\n"
    asked = await owner.cancel(task.task_id)
    assert (asked.state, asked.cancel_requested) == ("running", True)
    assert [text async for text in output] == []
    ended = await owner.get(task.task_id)
    assert (ended.state, ended.cancel_cause, ended.report) == ("cancelled", "asked", "held\nheld\n")


async def test_cancels_that_race_with_endings_leave_one_ending_on_both_nodes(mesh, owner):
    async def race(n):
        task = await owner.send("script@b", f"await asyncio.sleep({n / 1000})\nreturn 'done'")
        await owner.cancel(task.task_id, attempt=1)
        return await owner.wait(task.task_id)

    at_origin = {task.task_id: task.state for task in await asyncio.gather(*map(race, range(40)))}
    assert set(at_origin.values()) <= {"completed", "cancelled"}
    assert at_origin.items() <= stored_states(mesh[1]).items()


@pytest.mark.parametrize("node", ["a", "b"])
async def test_a_prompt_of_1_mib_works_and_one_byte_more_is_refused(owner, node):
    prompt = "é" * (MAX_PROMPT_BYTES // 2)
    with pytest.raises(LimitExceeded, match="1 MiB"):
        await owner.send(f"echo@{node}", prompt + "x")
    task = await owner.run(f"echo@{node}", prompt)
    assert (len(task.report), task.report_chars) == (PAGE_CHARS, len(prompt))
    assert await owner.output(task.task_id) == prompt


async def test_a_report_of_64_mib_crosses_whole_more_is_cut_and_the_next_task_gets_through(owner):
    script = "for n in range(65 * 16):\n    await turn.write(f'{n:065535}\\n')"
    task = await owner.run("script@b", script)
    assert (task.state, task.report_chars) == ("completed", MAX_REPORT_BYTES)
    assert "64 MiB (max_report_bytes)" in task.notices[0]
    read = hashlib.sha256()
    for first in range(0, MAX_REPORT_BYTES, 100 * PAGE_CHARS):
        offsets = range(first, min(first + 100 * PAGE_CHARS, MAX_REPORT_BYTES), PAGE_CHARS)
        for page in await asyncio.gather(*(owner.output_page(task.task_id, offset) for offset in offsets)):
            read.update(page.text.encode())
    assert page.done
    assert read.digest() == hashlib.sha256("".join(f"{n:065535}\n" for n in range(64 * 16)).encode()).digest()
    assert (await owner.run("echo@b", "next")).report == "next"


async def test_an_unknown_worker_or_node_is_refused_at_the_origin(owner):
    for target, said in (("ecko@b", "did you mean echo@b"), ("echo@z", "no node 'z'"), ("nothing", "no worker")):
        with pytest.raises(UnknownWorker, match=said):
            await owner.send(target, "x")


async def test_tasks_for_a_peer_that_is_down_wait_in_the_outbox_and_go_when_it_returns(mesh, owner, tmp_path):
    b, runs = mesh[1], Runs(tmp_path)
    b.kill()
    await until_linked(owner, "b", connected=False)
    assert {worker.state for worker in await owner.workers() if worker.node == "b"} == {"unreachable"}
    for task_id, worker in (("never-applies", "gone@b"), ("withdrawn", "sh@b"), ("patient", "sh@b")):
        waiting = await owner.send(worker, runs.note, task_id=task_id)
        assert (waiting.state, waiting.reason_code) == ("queued", "in_outbox")
        assert "b is unreachable" in waiting.reason
    assert (await owner.cancel("withdrawn")).state == "cancelled"

    await b.restart()
    assert (await owner.wait("patient")).state == "completed"
    assert (await owner.wait("never-applies")).reason_code == "unknown_worker"
    assert runs.order() == ["patient"]


async def test_while_an_origin_is_down_its_executor_keeps_one_update_of_each_task(mesh, owner):
    a, b = mesh
    script = """
    while (await covey.peers())[0].connected:
        await asyncio.sleep(0.01)
    for n in range(20):
        await turn.write(".")
        await turn.output.update(lambda task: None)
    """
    await owner.send("script@b", script, task_id="chatty")
    await until_task(owner, "chatty", "running")
    a.kill()
    await until_stored(b, "chatty", "completed")
    async with b.client() as at_b:
        assert (await at_b.peers())[0].outbox == 1
    await a.restart()
    assert (await owner.wait("chatty")).report == "." * 20
