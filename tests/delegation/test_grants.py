"""Grants: what lets a node that runs a user's task delegate in their name, and for how long."""

import asyncio
import contextlib
import sqlite3

import pytest

from covey.errors import PermissionDenied
from covey.v1.task_pb2 import Task
from tests.app.in_process import JumpingClock, serving
from tests.app.kit import PlainPeer, stored_states, until_held, until_stored
from tests.cluster import SH, python_worker, until_linked, until_task
from tests.orders.kit import order

WHO = 'echo "[$COVEY_USER]"'
SHOW_GRANT = "await turn.write(turn.assignment.grant)\nawait asyncio.Event().wait()"
WORKERS = {
    "sh": SH | {"persistent": False},
    "kept": SH,
    "script": python_worker("script", concurrency=8),
    "shell": SH | {"users": ["owner"], "peers": False},
    "owners": SH | {"users": ["owner"]},
}


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(**{name: {"workers": WORKERS} for name in "abcd"})


@pytest.fixture(scope="module")
def user(mesh):
    with mesh[0].blocking() as owner:
        return owner.add_user("alice")


@pytest.fixture
async def alice(mesh, user):
    async with mesh[0].client(user) as client:
        yield client


def delegating(worker, prompt):
    """A script that sends one child, and answers with the child's report or the refusal."""
    return f"""
    if turn.number > 1:
        child = await covey.get(turn.task_id + ".child")
        return child.report or child.reason_code
    try:
        await covey.run({worker!r}, {prompt!r}, task_id=turn.task_id + ".child")
    except errors.CoveyError as refusal:
        return refusal.code
    """


def leaving(worker, prompt, task_id):
    """A script that sends one child, and ends without waiting for it."""
    return f"await covey.send({worker!r}, {prompt!r}, task_id={task_id!r})\nreturn 'left'"


def after(gate, script):
    """For a `script` worker: the gate is opened by making its file."""
    return f"""
    import os
    await turn.write("held")
    while not os.path.exists({str(gate)!r}):
        await asyncio.sleep(0.02)
    {script}
    """


async def held_grant(client, task_id, node="b"):
    await client.send(f"script@{node}", SHOW_GRANT, task_id=task_id)
    return (await until_task(client, task_id, lambda task: task.report)).report


async def test_a_grant_is_passed_down_hop_by_hop(alice):
    task = await alice.run("script@b", delegating("script@c", delegating("script@d", delegating("sh@b", WHO))))
    assert task.report == "[alice]\n"


async def test_descendants_of_the_owners_task_come_home_as_the_owner_but_not_to_the_shell(mesh):
    async with mesh[0].client() as owner:
        assert (await owner.run("script@b", delegating("owners@a", WHO))).report == "[owner@a]\n"
        grandparent = await owner.run("script@b", delegating("script@b", delegating("owners@a", WHO)))
        assert grandparent.report == "[owner@a]\n"
        assert (await owner.run("script@b", delegating("shell@a", WHO))).report == "permission_denied"
        by_way_of_home = await owner.run("script@b", delegating("script@a", delegating("shell@a", WHO)))
        assert by_way_of_home.report == "permission_denied"


async def test_a_programs_task_delegates_onward_from_its_users_home_and_elsewhere_is_told_why_not(mesh, user):
    a, b, *_ = mesh
    program, script = PlainPeer.enrolled(a, "ci", "alice"), delegating("script@c", delegating("sh@d", WHO))
    assert (await program.run(a, "alice", script, worker="script")).report == "[alice]\n"
    assert (await program.run(b, "alice", script, worker="script")).report == "permission_denied"


async def test_a_grant_holds_only_as_written_and_only_while_its_task_is_open(mesh, alice):
    a, b, c, _ = mesh
    holder, grant = PlainPeer.of(b), await held_grant(alice, "granting")
    for node in (a, c):
        assert (await holder.run(node, "alice", WHO, grant=grant)).user == "alice"
    wrong = ["", "é", grant[:-8], grant.replace("granting", "another"), grant.replace("a\tb", "b\tb"), f"{grant}\n"]
    for user, given in [("owner@a", grant), *(("alice", each) for each in wrong)]:
        with pytest.raises(PermissionDenied):
            await holder.enqueue(c, user, WHO, grant=given)
    await alice.cancel("granting")
    for node in (a, c):
        with pytest.raises(PermissionDenied, match="granting, for which a let b act for alice, has ended"):
            await holder.enqueue(node, "alice", WHO, grant=grant)


async def test_a_grant_is_good_only_for_its_holder(mesh, alice):
    a, _, c, d = mesh
    grant = await held_grant(alice, "seen")
    for peer in (PlainPeer.of(d), PlainPeer.enrolled(a, "program")):
        for given in (grant, grant.replace("a\tb", "a\td")):
            with pytest.raises(PermissionDenied):
                await peer.enqueue(c, "alice", WHO, grant=given)
    await alice.cancel("seen")


async def test_a_retry_under_an_ended_grant_is_refused(mesh, alice):
    a, b, *_ = mesh
    holder = PlainPeer.of(b)
    async with a.client() as owner:
        grant = await held_grant(owner, "lending")
        assert (await holder.run(a, "owner@a", WHO, grant=grant, task_id="lent")).user == "owner@a"
        await owner.cancel("lending")
        await owner.wait("lending")
    with pytest.raises(PermissionDenied):
        await holder.enqueue(a, "owner@a", WHO, grant=grant, task_id="lent", attempt=2)
    assert (await holder.run(a, "owner@a", WHO, grant=grant, task_id="lent")).attempt == 1


async def test_a_grant_lasts_for_descendants_that_outlive_the_task_and_ends_with_them(mesh, alice, tmp_path):
    _, b, c, _ = mesh
    last = after(gate := tmp_path / "open", "await covey.send('sh@d', 'echo $COVEY_USER', task_id='last')")
    top = "await turn.write(turn.assignment.grant)\n" + leaving("script@b", leaving("script@c", last, "far"), "near")
    task = await alice.run("script@b", top, task_id="outlived")
    grant = task.report.removesuffix("left")
    await alice.wait("near")
    assert (await alice.get("outlived")).open_descendants
    gate.touch()
    await alice.wait("far")
    assert (await alice.wait("last")).report == "alice\n"
    await until_task(alice, "outlived", lambda task: not task.open_descendants)
    with pytest.raises(PermissionDenied, match="has ended"):
        await PlainPeer.of(b).enqueue(c, "alice", WHO, grant=grant)


async def test_the_user_retries_and_follows_up_a_child_of_an_ended_task_under_a_grant_of_its_own(mesh, alice, tmp_path):
    _, b, c, _ = mesh
    script = after(gate := tmp_path / "open", "assert turn.attempt > 1; return turn.assignment.grant")
    gate.touch()
    await alice.run("script@b", leaving("script@c", script, "again"), task_id="over")
    assert (await alice.wait("again")).state == "failed"
    await until_task(alice, "over", lambda task: not task.open_descendants)
    await alice.retry("again")
    grant = (await alice.wait("again")).report.removeprefix("held")
    assert (await alice.wait((await alice.follow_up("again", "return turn.user")).task_id)).report == "alice"

    # The home hears of the ending a moment after the user.
    with pytest.raises(PermissionDenied, match="again, for which a let b act for alice, has ended"):
        async with asyncio.timeout(60):
            while True:
                await PlainPeer.of(b).run(c, "alice", WHO, grant=grant)
    assert not (await alice.get("over")).open_descendants


async def test_a_grant_reaches_its_family_and_the_checklist_and_nothing_else(alice):
    await alice.run("sh@c", "echo private", task_id="unrelated")
    await alice.memory.remember("a secret")
    item = await alice.items.add("shared")
    script = f"""
    async def code_of(call):
        (answer,) = await asyncio.gather(call, return_exceptions=True)
        return getattr(answer, "code", "ok")

    if turn.number == 1:
        await covey.run("script@c", {delegating("sh@d", WHO)!r}, task_id="kin")
        return
    return " ".join([await code_of(call) for call in (
        covey.get("kin.child"), covey.output("kin.child"), covey.items.claim({item.id!r}, "me"),
        covey.get("unrelated"), covey.output("unrelated"), covey.cancel("unrelated", attempt=1),
        covey.watchers.get("unrelated"), covey.items.update({item.id!r}, task_id="unrelated"),
        covey.memory.recall(node="a"), covey.items.remove({item.id!r}),
    )])
    """
    codes = (await alice.run("script@b", script)).report.split()
    assert codes == ["ok"] * 3 + ["not_found"] * 5 + ["permission_denied"] * 2


async def test_a_turn_that_was_sent_home_under_a_grant_reaches_no_more_than_its_sender(alice):
    await alice.run("sh@a", "echo private", task_id="at-home")
    await alice.run("sh@c", "echo private", task_id="away")
    looking = """
    calls = (
        covey.get(turn.task_id), covey.items.list(),
        covey.output("at-home"), covey.output("away"), covey.wait("at-home"), covey.tree("at-home"),
        covey.follow_up("at-home", "true"), covey.send("sh@a", "cat", after=["at-home"]),
        covey.orders.list(), covey.memory.recall(node="d"),
    )
    codes = [getattr(answer, "code", "ok") for answer in await asyncio.gather(*calls, return_exceptions=True)]
    listed = [*(await covey.list_tasks()).tasks, *(await covey.status()).recent]
    listed += (await covey.watchers.list()).watchers
    assert all(each.task_id.startswith("looking") for each in listed), listed
    return " ".join(codes)
    """
    # The home's own child of such a turn is held to the same, though the home needs no grant to send it.
    for task_id, script in (("looking", looking), ("looking-on", delegating("script@c", looking))):
        codes = (await alice.run("script@b", delegating("script@a", script), task_id=task_id)).report.split()
        assert codes == ["ok"] * 2 + ["not_found"] * 6 + ["permission_denied"] * 2


async def test_a_follow_up_under_a_grant_gets_no_session_of_another_family(mesh, alice):
    _, b, c, _ = mesh
    private = await alice.run("sh@c", "true")
    grant = await held_grant(alice, "following")
    task = await PlainPeer.of(b).run(c, "alice", WHO, grant=grant, follows=private.task_id)
    assert task.user == "alice" and task.session != private.session
    await alice.cancel("following")


async def test_a_run_that_is_started_away_from_home_can_delegate(mesh, user):
    _, b, c, _ = mesh
    async with b.client() as owner:
        added = await owner.orders.add(order(), "script")
        await owner.configure({"workers.script.function": "tests.delegation.test_grants:stepping"})
        try:
            for node in (b, c):
                async with node.client(user) as alice:
                    run = await alice.orders.wait((await alice.orders.start(added.id)).id)
                    assert (await alice.wait(f"step-of-{run.task_id}")).report == "[alice]\n"
        finally:
            await owner.configure({"workers.script.function": WORKERS["script"]["function"]})


async def stepping(turn):
    from covey import Client

    async with Client() as covey:
        await covey.send("sh@d", WHO, task_id=f"step-of-{turn.task_id}")
    return "sent"


async def test_the_user_cancels_a_descendant_while_the_node_that_sent_it_is_down(mesh, alice):
    _, b, c, _ = mesh
    await alice.run("script@b", leaving("script@c", SHOW_GRANT, "stranded"))
    await until_stored(c, "stranded", "running")
    b.kill()
    try:
        await alice.cancel("stranded")
        await until_stored(c, "stranded", "cancelled")
    finally:
        await b.restart()
    await until_stored(b, "stranded", "cancelled")
    await until_linked(alice, "b")


async def test_a_cancel_stops_what_was_sent_under_its_grant_though_the_holder_does_not_pass_it_on(mesh, alice):
    a, b, c, _ = mesh
    holder, grant, spared = PlainPeer.of(b), await held_grant(alice, "revoked"), await held_grant(alice, "spared")
    with pytest.raises(PermissionDenied):
        await holder.enqueue(c, "alice", WHO, grant=grant.replace("revoked\t1", "revoked\t2"))
    # The node b knows nothing of these.
    for node in (a, c):
        await holder.enqueue(node, "alice", SHOW_GRANT, worker="script", grant=spared, task_id="of-spared")
        await holder.enqueue(node, "alice", SHOW_GRANT, worker="script", grant=grant, task_id="hidden")
    await holder.run(c, "alice", leaving("script@c", SHOW_GRANT, "left-behind"), worker="script", grant=grant)
    # A descendant that the user has retried has a grant of its own.
    await alice.run("script@b", leaving("script@b", "assert turn.attempt > 1\n" + SHOW_GRANT, "retried"))
    await alice.wait("retried")
    await alice.retry("retried")
    # What a descendant prints on another node wakes no one at the home.
    async with asyncio.timeout(60):
        while not (errand := (await alice.get("retried")).report):
            await asyncio.sleep(0.01)
    await holder.enqueue(c, "alice", SHOW_GRANT, worker="script", grant=errand, task_id="of-retried")
    await alice.cancel("retried")
    await alice.cancel("revoked")
    await until_stored(c, "of-retried", "cancelled")
    await until_stored(c, "left-behind", "cancelled")
    for node in (a, c):
        assert (await holder.result(node, "alice", "hidden")).reason_code == "parent_stopped"
        assert stored_states(node)["of-spared"] in ("queued", "running")
    await alice.cancel("spared")


async def test_with_the_home_away_a_grant_holds_for_a_day_and_then_its_task_waits_and_blocks_nothing(
    mesh, user, tmp_path
):
    a, b, c, _ = mesh
    gates = {name: tmp_path / name for name in ("soon", "late", "dropped")}
    async with a.client(user) as alice:
        for name, gate in gates.items():
            script = after(gate, f"await covey.send('kept@c', {WHO!r}, task_id='{name}.child')")
            if name == "dropped":
                script += after(tmp_path / "drop", "await covey.cancel('dropped.child')")
            await alice.send("script@b", script, task_id=name)
            await until_held(alice, name)
    a.kill()
    c.kill()
    async with b.client() as owner_of_b:
        async with serving(c, clock := JumpingClock()):
            gates["soon"].touch()
            await until_stored(b, "soon.child", "completed")
            clock.jump(days=1)
            for name in ("late", "dropped"):
                gates[name].touch()
                await until_reason(b, f"{name}.child", "c cannot reach a")
            assert (await owner_of_b.run("kept@c", WHO)).report == "[owner@b]\n"
            (tmp_path / "drop").touch()
            await until_stored(b, "dropped.child", "cancelled")
        async with serving(c, clock):
            assert "late.child" not in stored_states(c)
            await a.restart()
            async with a.client(user) as alice:
                await until_linked(alice, "b")
                assert (await alice.wait("late.child")).report == "[alice]\n"
            assert "dropped.child" not in stored_states(c)
    await c.restart()


async def until_reason(node, task_id, reason):
    async with asyncio.timeout(60):
        while True:
            with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
                found = db.execute("SELECT record FROM tasks WHERE task_id = ?", [task_id]).fetchone()
            if found and reason in Task.FromString(found[0]).reason:
                return
            await asyncio.sleep(0.01)
