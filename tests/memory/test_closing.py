import pytest

from covey import errors
from tests.cluster import SH, python_worker, until, until_linked, until_task

HANG = "await asyncio.Event().wait()"
DIARIST = python_worker("memory.workers:diarist", persistent=True, closing_turn=True)


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    here = {"rook": DIARIST, "plain": DIARIST | {"closing_turn": False}, "sh": SH | {"closing_turn": True}}
    there = {"workers": {"far": DIARIST | {"users": ["*", "nobody"]}}, "mesh": {"vouch": {"a": ["roamer"]}}}
    return shared_cluster.mesh(a={"workers": here}, b=there)


async def user_of(node, name):
    async with node.client() as owner:
        await until_linked(owner, "b")
        return await owner.add_user(name)


async def closings_when_asleep(client):
    """A closing turn is posted before the ending that calls for it is told, so a write made now comes after it."""

    async def settled():
        await client.memory.remember("a write", key="barrier")
        tasks = (await client.list_tasks()).tasks
        return all(task.ended_at for task in tasks) and [tasks]

    await until(client, settled)
    (tasks,) = await until(client, settled)
    return [await client.get(task.task_id) for task in tasks if task.kind == "closing"]


async def test_one_closing_turn_saves_memory_and_notes_and_leaves_the_task_as_it_was(nodes):
    async with nodes[0].client(await user_of(nodes[0], "ann")) as ann:
        task = await ann.run("rook", "return 'the answer'")
        await ann.run("plain", "return 'the answer'")
        (closing,) = await closings_when_asleep(ann)
        assert await ann.get(task.task_id) == task and (task.report, task.outcome) == ("the answer", "completed")
        assert (closing.worker, closing.session, closing.user) == ("rook", task.session, "ann")
        assert closing.started_at >= task.ended_at and task.task_id in closing.title
        assert closing.report == "WrongState remember recall revise_notes\nRESULT: failed"
        (memory,) = (await ann.memory.recall("learned")).memories
        assert (memory.text, memory.task_id) == (f"learned in {task.session}", closing.task_id)
        assert (await ann.memory.notes("rook")).text == "revised at closing"
        assert (await ann.status()).open_watchers == 0


async def test_a_busy_worker_closes_each_users_session_once_when_it_has_nothing_left(nodes):
    node = nodes[0]
    async with node.client(await user_of(node, "bob")) as bob, node.client(await user_of(node, "cy")) as cy:
        await bob.send("rook", HANG, task_id="first")
        for client in (bob, cy, bob):
            last = await client.send("rook", "return 'done'")
        await bob.cancel("first")
        last = await bob.wait(last.task_id)
        (for_cy,) = await closings_when_asleep(cy)
        (for_bob,) = await closings_when_asleep(bob)
        assert last.ended_at <= for_cy.started_at and for_cy.ended_at <= for_bob.started_at


async def test_a_stopped_worker_is_not_woken_again(nodes):
    async with nodes[0].client(await user_of(nodes[0], "dee")) as dee:
        assert (await dee.run("rook", HANG, timeout_s=0.01)).state == "timed_out"
        assert await closings_when_asleep(dee) == []


async def test_a_shell_does_not_run_the_words_of_its_closing_turn(nodes):
    async with nodes[0].client(await user_of(nodes[0], "eve")) as eve:
        await eve.run("sh", "true")
        (closing,) = await closings_when_asleep(eve)
        assert (closing.outcome, closing.report) == ("completed", "")
        assert [memory.id for memory in (await eve.memory.recall()).memories] == ["barrier"]


async def test_a_peers_task_is_closed_where_it_ran_unless_it_ran_for_nobody(nodes):
    kinds = "return ' '.join(task.kind for task in (await covey.list_tasks()).tasks)"
    for name, expected in (("roamer", "dispatch closing dispatch"), ("stranger", "dispatch dispatch")):
        async with nodes[0].client(await user_of(nodes[0], name)) as client:
            await client.run("far@b", "return 'x'")
            assert (await client.run("far@b", kinds)).report == expected
            assert await closings_when_asleep(client) == []


async def test_only_a_persistent_worker_can_have_one(nodes):
    async with nodes[0].client() as owner:
        with pytest.raises(errors.InvalidSettings, match="persistent"):
            await owner.configure({"workers.rook.persistent": False})


async def test_a_closing_turn_that_is_owed_survives_a_kill(cluster):
    node = cluster.node(workers={"rook": DIARIST})
    async with node.client() as owner:
        for task_id, prompt in (("gate", HANG), ("done", "return 'x'"), ("cut", HANG)):
            await owner.send("rook", prompt, task_id=task_id)
        await owner.cancel("gate")
        await until_task(owner, "cut", "running")
        await node.restart()

        async def closed():
            return [task for task in (await owner.list_tasks()).tasks if task.kind == "closing"]

        assert [task.title for task in await until(owner, closed)] == ["Closing turn after done"]
