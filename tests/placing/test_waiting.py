"""A task that several workers may take waits at its origin, and goes to the first that has room."""

import asyncio
import contextlib
import json
import signal

import pytest

from covey.errors import InvalidArgument
from covey.ids import new_id
from covey.plans import read_plan
from covey_node.cli.views.task import task_details
from tests.app.kit import Gate, Runs, stored_states, until_held
from tests.cluster import SH, until, until_linked, until_task
from tests.upgrades.test_work_in_flight import released  # noqa: F401
from tests.workers.test_lapses import Account, limit
from tests.worktrees.repos import Repo

CODER = SH | {"role": "coder"}


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    return Account(tmp_path_factory.mktemp("accounts") / "one")


@pytest.fixture(scope="module")
def mesh(shared_cluster, account):
    """`a` has no worker. Each coder takes one task at a time."""
    pool = SH | {"persistent": False, "concurrency": 4, "role": "pool"}
    on_b = {"rook": CODER, "twin": SH, "pool": pool, "agent": account.worker(role="thinker")}
    on_c = {"wren": CODER | {"labels": {"gpu": "1"}}, "twin": SH, "pool": pool, "spare": SH | {"role": "thinker"}}
    return shared_cluster.mesh(a={}, b={"workers": on_b}, c={"workers": on_c})


@pytest.fixture
async def users(mesh):
    """Makes a new user, and returns their client at their home."""
    async with contextlib.AsyncExitStack() as stack:

        async def add(home=mesh[0]):
            async with mesh[0].client() as admin:
                user = await admin.add_user(new_id(), node=home.name)
            for node in mesh:
                async with node.client() as owner:
                    await until(owner, lambda: knows(owner, user.name))
            client = await stack.enter_async_context(home.client(user))
            await client.workers()
            return client

        yield add


async def knows(owner, name):
    return any(user.name == name for user in await owner.users())


@pytest.fixture
async def ada(users):
    return await users()


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)


async def occupy(client, folder, *targets):
    """Returns a gate for each worker, which stays busy until that is opened."""
    gates = [Gate(folder) for _ in targets]
    for target, gate in zip(targets, gates, strict=True):
        await until_held(client, (await client.send(target, gate.wait)).task_id)
    return gates


async def all_ended(client, tasks):
    return [await client.wait(task.task_id) for task in tasks]


async def test_a_backlog_flows_to_the_free_worker_whatever_session_its_user_has(ada, tmp_path):
    slow, quick = await occupy(ada, tmp_path, "rook@b", "wren@c")
    tasks = [await ada.send("coder", "true") for _ in range(3)]
    assert [(task.state, task.node, task.queue_position) for task in tasks] == [("queued", "", n) for n in (1, 2, 3)]
    assert tasks[1].reason == "waiting for a free coder, number 2 in the queue: 2 workers have no room"
    await ada.cancel(tasks[0].task_id)
    assert (await ada.get(tasks[2].task_id)).queue_position == 2
    quick.open()
    ended = await all_ended(ada, tasks)
    assert [(task.state, task.node) for task in ended] == [("cancelled", ""), ("completed", "c"), ("completed", "c")]
    await ada.retry(tasks[0].task_id)
    assert (await ada.wait(tasks[0].task_id)).node == "c"
    slow.open()


async def test_the_answer_to_a_send_names_a_worker_that_was_free(ada):
    task = await ada.send("coder", "true", labels={"gpu": "1"})
    assert (task.worker, task.node) == ("wren", "c")
    await ada.wait(task.task_id)


async def test_a_plan_names_the_workers_that_were_free_and_may_give_priorities(ada, runs, tmp_path):
    gate, file = Gate(tmp_path), tmp_path / "plan.json"
    tasks = [{"id": "last", "priority": -1}, {"id": "next"}, {"id": "first", "priority": "+3", "prompt": gate.wait}]
    file.write_text(json.dumps({"defaults": {"labels": {"gpu": "1"}, "prompt": runs.note}, "tasks": tasks}))
    reply = await ada.send_plan(read_plan(file))
    assert [(task.node, task.queue_position) for task in reply.tasks] == [("", 2), ("", 1), ("c", 0)]
    gate.open()
    await all_ended(ada, reply.tasks)
    assert runs.order() == ["next", "last"]


async def test_priority_orders_one_users_tasks_and_users_take_turns(users, runs, tmp_path):
    ada, bob = await users(), await users()
    (gate,) = await occupy(ada, tmp_path, "wren@c")
    sent = [(ada, "low", -1), (ada, "plain", 0), (ada, "high", 5), (ada, "higher", 9), (bob, "b1", 0), (bob, "b2", 0)]
    for client, name, priority in sent:
        await client.send("", runs.note, labels={"gpu": "1"}, task_id=name, priority=priority)
    assert [(await ada.get(name)).queue_position for name in ("higher", "high", "plain", "low")] == [1, 2, 3, 4]
    gate.open()
    await asyncio.gather(*(client.wait(name) for client, name, _ in sent))
    assert runs.order() == ["higher", "b1", "high", "b2", "plain", "low"]
    with pytest.raises(InvalidArgument, match="priority must be from -1000 to 1000"):
        await ada.send("coder", "true", priority=1001)


async def test_priority_counts_at_a_named_worker_but_a_follow_up_overtakes_nothing(ada, runs, tmp_path):
    (gate,) = await occupy(ada, tmp_path, "rook@b")
    await ada.send("rook@b", runs.note, task_id="first")
    await ada.follow_up("first", runs.note, task_id="next", priority=9)
    await ada.send("rook@b", runs.note, task_id="urgent", priority=1)
    await until_task(ada, "urgent", lambda task: task.session)
    assert {task.task_id: task.queue_position for task in (await ada.list_tasks(states=["queued"])).tasks} == {
        "urgent": 1,
        "first": 2,
        "next": 3,
    }
    assert "number 2, waiting for rook@b" in str(task_details(await ada.get("first")))
    gate.open()
    await asyncio.gather(*map(ada.wait, ("first", "next", "urgent")))
    assert runs.order() == ["urgent", "first", "next"]


async def test_origins_and_the_workers_own_queue_take_turns_and_nothing_piles_up(mesh, users, runs, tmp_path):
    clients = {node.name: await users(node) for node in mesh}
    (gate,) = await occupy(clients["a"], tmp_path, "wren@c")
    waits = []
    for name, client in clients.items():
        for number in range(3):
            await client.send("coder", runs.note, labels={"gpu": "1"}, task_id=f"{name}{number}")
            waits.append(client.wait(f"{name}{number}"))
    for number in range(3):
        await clients["c"].send("wren@c", runs.note, task_id=f"n{number}")
        waits.append(clients["c"].wait(f"n{number}"))
    assert not {"a0", "b0"} & stored_states(mesh[2]).keys()
    gate.open()
    await asyncio.gather(*waits)
    assert sorted(runs.order()[:4]) == ["a0", "b0", "c0", "n0"]
    assert len(runs.order()) == 12


async def test_a_follow_up_waits_to_learn_where_its_session_is(ada, tmp_path):
    slow, quick = await occupy(ada, tmp_path, "rook@b", "wren@c")
    first = await ada.send("coder", "echo kept > $COVEY_SESSION_DIR/word")
    second = await ada.follow_up(first.task_id, "cat $COVEY_SESSION_DIR/word")
    assert (second.node, second.reason) == ("", f"waiting for its dependency {first.task_id}")
    quick.open()
    second = await ada.wait(second.task_id)
    slow.open()
    assert (second.node, second.report) == ("c", "kept\n")


async def test_a_persistent_workers_name_keeps_one_session_but_not_for_a_worktree(ada, runs, tmp_path):
    tasks = [await ada.send("twin", runs.note) for _ in range(4)]
    (home,) = {task.node for task in await all_ended(ada, tasks)}
    assert runs.order() == [task.task_id for task in tasks]
    (gate,) = await occupy(ada, tmp_path, f"twin@{home}")
    assert (await ada.run("twin", "true", **Repo(tmp_path / "repo").worktree)).node != home
    gate.open()


@pytest.mark.parametrize("holder", "bc")
async def test_among_free_workers_the_one_that_has_the_repository_is_preferred(ada, tmp_path, holder):
    repo = Repo(tmp_path / "repo")
    await ada.run(f"pool@{holder}", "true", **repo.worktree)
    assert [(await ada.run("pool", "true", **repo.worktree)).node for _ in range(2)] == [holder] * 2


async def test_a_paused_or_draining_worker_gets_nothing_until_that_ends(mesh, ada):
    async with mesh[1].client() as b, mesh[2].client() as c:
        await b.pause_worker("rook")
        await c.drain()
        await ada.workers()
        task = await ada.send("coder", "true")
        assert task.reason.endswith("number 1 in the queue: rook@b is paused, wren@c is draining")
        async with mesh[0].client() as a:
            assert (await a.drain(undo=True)).residents["tasks_awaiting_a_worker"] == 1
        await b.resume_worker("rook")
        assert (await ada.wait(task.task_id)).node == "b"
        await c.drain(undo=True)


async def test_a_task_that_meets_a_usage_limit_is_handed_back_in_the_same_attempt(mesh, ada, account, tmp_path):
    (gate,) = await occupy(ada, tmp_path, "spare@c")
    account.put("refusal", limit())
    sent = await ada.send("thinker", "echo done > answer", **Repo(tmp_path / "repo").worktree)
    assert sent.node == "b"
    await until_task(ada, sent.task_id, lambda task: "agent@b is paused" in task.reason and not task.node)
    assert sent.task_id not in stored_states(mesh[1])
    gate.open()
    task = await ada.wait(sent.task_id)
    assert (task.outcome, task.node, task.attempt, task.turns, task.report) == ("completed", "c", 1, 1, "")
    assert not list(mesh[1].home.glob(f"worktrees/*/{task.worktree.branch.rpartition('/')[2]}"))


async def test_a_frozen_peer_gets_no_work_not_even_by_a_move(mesh, ada):
    failed = await ada.run("wren@c", "[ $COVEY_ATTEMPT = 2 ]")
    mesh[1].process.send_signal(signal.SIGSTOP)
    try:
        tasks = [await ada.send("coder", "true") for _ in range(3)]
        assert {task.node for task in await all_ended(ada, tasks)} == {"c"}
        assert (await ada.retry(failed.task_id, on="coder")).node == "c"
    finally:
        mesh[1].process.send_signal(signal.SIGCONT)
    await until_linked(ada, "b")


async def test_waiting_tasks_outlive_their_origin_and_go_to_a_node_that_returns(mesh, ada, runs):
    a, _, c = mesh
    c.kill()
    await until_linked(ada, "c", connected=False)
    for name, priority in (("low", 0), ("high", 1)):
        task = await ada.send("coder", runs.note, labels={"gpu": "1"}, task_id=name, priority=priority)
    assert task.reason.endswith("wren@c is unreachable")
    (need,) = (await ada.status()).attention
    assert need.text == "high waits for a worker (coder gpu=1), but all that match are unreachable"
    assert list(task.attention) == [need]
    await a.restart()
    await c.restart()
    await ada.wait("low")
    assert runs.order() == ["high", "low"]


async def test_a_node_of_the_release_gets_work_only_as_it_has_room(cluster, released, runs, tmp_path):  # noqa: F811
    a, _ = cluster.mesh(a={}, old={"workers": {"rook": CODER}, "env": {"PYTHONPATH": released}})
    async with a.client() as client:
        await until_linked(client, "old")
        gate = Gate(tmp_path)
        await until_held(client, (await client.send("coder", gate.wait)).task_id)
        tasks = [await client.send("coder", runs.note) for _ in range(2)]
        assert [task.node for task in tasks] == ["", ""]
        gate.open()
        assert [(task.outcome, task.node) for task in await all_ended(client, tasks)] == [("completed", "old")] * 2
