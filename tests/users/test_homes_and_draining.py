"""Several nodes behind one address, and taking one of them out."""

import asyncio
import json

import pytest

from covey import errors
from tests.cluster import python_worker, until_linked, until_task

NODE = {"workers": {"py": python_worker("script"), "solo": python_worker("script", persistent=True)}}
HANG = "await asyncio.Event().wait()"


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(a=NODE, b=NODE, c=NODE)


async def test_a_repeat_that_lands_on_another_node_is_the_same_task(mesh):
    async with mesh[0].client() as owner:
        ada = await owner.add_user("ada", node="b", admin=True)
        with pytest.raises(errors.NotFound):
            await owner.add_user("bea", node="nowhere")
    async with mesh[0].client(ada) as on_a, mesh[1].client(ada) as on_b, mesh[2].client(ada) as on_c:
        tasks = await asyncio.gather(*(on.run("py", "return 'once'", task_id="job") for on in (on_a, on_b, on_c)))
        assert tasks[0] == tasks[1] == tasks[2] and tasks[0].origin == "b"
        assert (await on_c.add_user("cam")).node == "a"


async def test_a_draining_node_gets_no_new_work_finishes_what_it_holds_and_lists_what_is_left(mesh):
    a, b, _ = mesh
    async with a.client() as covey, b.client() as on_b:
        await covey.add_user("dee", node="b")
        await on_b.items.add("lives on b")
        await covey.send("solo@b", HANG, task_id="busy")
        finishing = "return 'done' if turn.number > 1 else (await covey.run('py@b', 'return \"x\"')).state"
        await covey.send("solo@b", finishing, task_id="held")
        await until_task(covey, "held", lambda task: task.session)
        assert (await on_b.drain()).held == 2

        for client in (covey, on_b):
            with pytest.raises(errors.Draining):
                await client.send("py@b", "return 'new'")
        assert "b" not in {(await on_b.run("py", "return 'elsewhere'")).node for _ in range(4)}
        drained = asyncio.create_task(asyncio.to_thread(b.covey, "drain", "--json"))
        await covey.cancel("busy")
        left = json.loads((await drained).stdout)
        assert (await covey.get("held")).outcome == "completed"
        assert (left["held"], left["residents"]["items"], left["residents"]["sessions"]) == (0, 1, 1)
        assert "dee" in left["users"]

        await on_b.drain(undo=True)
        assert (await covey.run("py@b", "return 'again'")).report == "again"


async def test_a_wait_through_another_node_outlasts_a_restart_of_the_users_home(mesh):
    a, _, c = mesh
    async with a.client() as owner, a.client(await owner.add_user("fay", node="c")) as fay:
        await fay.send("py@c", HANG, task_id="cut")
        waiting = asyncio.create_task(fay.wait("cut"))
        await until_task(fay, "cut", "running")
        await c.restart()
        assert (await waiting).state == "interrupted"


async def test_while_a_users_home_is_down_others_answer_unavailable_and_its_removal_moves_them(mesh):
    a, _, c = mesh
    async with a.client() as owner, a.client(await owner.add_user("eve", node="c")) as eve:
        c.kill()
        await until_linked(owner, "c", connected=False)
        with pytest.raises(errors.Unavailable, match="c is not reachable"):
            await eve.send("py@a", "return 'x'")
        await owner.remove_peer("c")
        assert (await eve.run("py@a", "return 'x'")).origin == "a"
