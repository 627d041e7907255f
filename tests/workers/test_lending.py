"""A node's owner sees who takes up the machine, and can evict a turn or pause a worker."""

import asyncio
import json
import os
import time
from functools import partial

import pytest

from covey import errors
from covey.plain import plain
from covey.v1.audit_pb2 import AuditPage, ListAuditRequest
from covey.v1.node_pb2 import Eviction, EvictWorkerRequest
from tests.cli.shell import Shell
from tests.cluster import SH, python_worker, until_linked, until_task
from tests.dashboard.browser import ORDER

HOLDS = "echo secret-result; sleep 600"


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    helper = python_worker("echo", role="helper")
    lent = {"sh": SH, "many": SH | {"persistent": False, "concurrency": 4}, "py": python_worker("script")}
    nodes = shared_cluster.mesh(a={"workers": {"near": helper}}, b={"workers": lent | {"far": helper}})
    with nodes[0].blocking() as founder:
        return *nodes, founder.add_user("alice", admin=True), founder.add_user("bob", node="b")


@pytest.fixture
async def people(mesh):
    """The owner of b, an admin whose home is a, and a user whose home is b."""
    a, b, alice, bob = mesh
    async with b.client() as owner, a.client(alice) as alices, b.client(bob) as bobs:
        yield owner, alices, bobs
        for client in (alices, bobs):
            for task in (await client.list_tasks(states=["open"])).tasks:
                await client.wait((await client.cancel(task.task_id)).task_id)


async def holding(client, worker, **options):
    task_id = (await client.send(worker, HOLDS, **options)).task_id
    return await until_task(client, task_id, lambda task: task.report)


async def audited(owner, action):
    page = await owner.call("ListAudit", ListAuditRequest(action=action), AuditPage)
    return [(entry.actor, entry.action, entry.subject, dict(entry.details)) for entry in page.entries]


async def test_the_owner_sees_who_holds_a_worker_and_nothing_of_their_work(mesh, people):
    owner, alice, bob = people
    before = time.time()
    await holding(alice, "sh@b", task_id="secret-id")
    for _ in range(2):
        await bob.send("sh@b", "echo secret-prompt")
    shell = partial(asyncio.to_thread, Shell(mesh[1].home))
    for words in (["status"], ["worker", "list"], ["task", "list"]):
        shown = " ".join((await shell(*words)).output.split())
        assert "sh@b alice a 1 running" in shown and "sh@b bob b 2 queued" in shown
        assert not any(word in shown for word in ("secret", "No tasks.", "none open"))
    status, workers = await owner.status(), await owner.workers()
    assert before <= status.occupants[0].since <= time.time()
    assert [*status.occupants] == [each for worker in workers for each in worker.occupants]
    assert "secret" not in json.dumps([status, workers], default=plain)
    with pytest.raises(errors.NotFound):
        await owner.get("secret-id")


async def test_no_one_else_sees_that_or_acts_on_it_not_even_the_owners_turn(mesh, people):
    owner, alice, bob = people
    await holding(alice, "sh@b")
    async with mesh[1].client(mesh[2]) as admin, mesh[0].client() as founder:
        for client in (admin, bob, founder):
            assert not (await client.status()).occupants
            assert not any(worker.occupants for worker in await client.workers())
            for act in (client.evict_worker, client.pause_worker, client.resume_worker):
                with pytest.raises(errors.UnknownWorker if client is founder else errors.PermissionDenied):
                    await act("sh@b")
    script = """
        try:
            await covey.evict_worker("sh")
        except errors.PermissionDenied:
            return f"refused, and saw {len((await covey.status()).occupants)}"
    """
    assert (await owner.run("py", script)).report == "refused, and saw 0"


async def test_an_evicted_user_is_told_who_did_it_and_can_retry(mesh, people):
    owner, alice, bob = people
    hers, his = await holding(alice, "many@b"), await holding(bob, "many@b")
    listed_before = EvictWorkerRequest(name="many", begun_by=hers.started_at - 1)
    assert not (await owner.call("EvictWorker", listed_before, Eviction)).turns
    evicted = await asyncio.to_thread(Shell(mesh[1].home), "worker", "evict", "many", "--user", "alice")
    assert evicted.stdout == "Evicted 1 turn of alice from many@b.\n"
    assert [each.user for each in (await owner.status()).occupants] == ["bob"]

    task = await alice.wait(hers.task_id)
    assert (task.state, task.reason_code, task.report) == ("interrupted", "evicted", "secret-result\n")
    assert "owner@b evicted" in task.reason and "owner@b evicted" in (await alice.status()).attention[0].text
    assert (await bob.get(his.task_id)).state == "running"
    assert await audited(owner, "worker.evicted") == [
        ("owner@b", "worker.evicted", "many@b", {"user": "alice", "turns": "1"})
    ]
    await alice.retry(hers.task_id)
    await until_task(alice, hers.task_id, lambda task: (task.attempt, task.state) == (2, "running"))
    assert (await owner.evict_worker("many")).users == ["alice", "bob"]


async def test_an_evicted_run_of_an_order_says_so(people, tmp_path):
    owner, *_ = people
    os.mkfifo(gate := tmp_path / "gate")
    order = await owner.orders.add(
        ORDER.replace("mkdir -p", f"echo > {gate}; sleep 600; mkdir"), "sh", commands_only=True
    )
    run = await owner.orders.start(order.id)
    await asyncio.to_thread(gate.read_text)
    await owner.evict_worker("sh", user="owner")
    run = await owner.orders.wait(run.id)
    assert run.status == "failed" and "owner@b evicted" in run.reason


async def test_a_pause_lets_the_turn_finish_holds_the_queue_and_outlasts_a_restart(mesh, people):
    owner, alice, _ = people
    running, early = await holding(alice, "sh@b"), await alice.send("sh@b", "echo early")
    for _ in range(2):
        assert (await owner.pause_worker("sh")).paused
    late = await alice.send("sh@b", "echo late")
    for task in (early, late):
        await until_task(alice, task.task_id, lambda task: "owner@b has paused sh@b" in task.reason)
    assert (await alice.get(running.task_id)).state == "running"
    await owner.evict_worker("sh")
    await mesh[1].restart()
    await until_linked(alice, "b")
    await alice.run("many@b", "true")
    assert [(each.running, each.queued) for each in (await owner.status()).occupants] == [(0, 2)]
    assert (await alice.status()).paused_workers == ["sh@b"]

    await owner.resume_worker("sh")
    assert [(await alice.wait(task.task_id)).report for task in (early, late)] == ["early\n", "late\n"]
    actions = [action for _, action, *_ in await audited(owner, "worker")]
    assert actions[:3] == ["worker.resumed", "worker.evicted", "worker.paused"] and actions.count("worker.paused") == 1


async def test_a_task_that_still_queues_after_the_pause_no_longer_blames_it(people):
    owner, _, bob = people
    await holding(bob, "sh")
    await owner.pause_worker("sh")
    task = await bob.send("sh", "true")
    assert "paused" in task.reason
    await owner.resume_worker("sh")
    await until_task(bob, task.task_id, lambda task: not task.reason)


async def test_a_role_avoids_a_paused_worker_and_removing_one_ends_its_pause(people):
    owner, alice, bob = people
    await owner.pause_worker("far")
    tasks = await asyncio.gather(*(client.run("helper", "hello") for client in (alice, bob) * 3))
    assert {task.worker for task in tasks} == {"near"}
    held = await bob.send("far", "hello")
    await owner.configure({"workers.far": None})
    assert (await bob.wait(held.task_id)).reason_code == "unknown_worker"
    await owner.configure({"workers.far": python_worker("echo")})
    assert (await bob.run("far", "back")).report == "back"
