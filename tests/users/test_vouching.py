"""Whom a peer may act for."""

import pytest

from covey.errors import NotFound, PermissionDenied, TaskIdConflict
from tests.app.kit import Gate, PlainPeer, until_held
from tests.cluster import SH, python_worker, until_task

WHO = 'echo "[$COVEY_USER]"'


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {
        "sh": SH | {"persistent": False},
        "kept": SH,
        "script": python_worker("script"),
        "shell": SH | {"users": ["owner"], "peers": False},
        "owners": SH | {"users": ["owner"]},
    }
    a, b = shared_cluster.mesh(a={"workers": workers}, b={"workers": workers})
    with a.blocking() as owner:
        users = {name: owner.add_user(name) for name in ("alice", "bob")}
    return a, b, PlainPeer.enrolled(a, "x"), users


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


async def test_a_member_vouches_for_named_users_and_for_other_nodes_owners(mesh):
    a, b, peer, _ = mesh
    async with a.client() as owner:
        assert (await owner.run("sh@b", WHO)).report == "[owner@a]\n"
    for user in ("alice", "owner@a"):
        task = await peer.run(b, user, WHO)
        assert (task.user, task.report, list(task.notices)) == (user, f"[{user}]\n", [])


@pytest.mark.parametrize(
    "claimed", ["", "mallory", "owner", "owner@a", "owner@nowhere", "Alice", "nobody:b:x", "../.."]
)
async def test_any_other_name_runs_for_nobody_and_the_sender_is_told(mesh, claimed):
    a, _, peer, _ = mesh
    task = await peer.run(a, claimed, WHO)
    assert (task.user, task.report) == ("", "[]\n")
    assert "runs for nobody on a" in task.notices[0]
    with pytest.raises(PermissionDenied):
        await peer.enqueue(a, claimed, WHO, worker="owners")
    async with a.client() as owner:
        with pytest.raises(NotFound):
            await owner.get(task.task_id)


async def test_tasks_for_nobody_are_kept_apart_by_their_sender(mesh):
    a, _, first, _ = mesh
    second = PlainPeer.enrolled(a, "y")
    for peer, word in ((first, "first"), (second, "second")):
        script = f'echo {word} | tee -a "$COVEY_SESSION_DIR/seen" > /dev/null; cat "$COVEY_SESSION_DIR/seen"'
        assert (await peer.run(a, "stranger", script, task_id="same", worker="kept")).report == f"{word}\n"


async def test_a_users_id_belongs_to_one_origin(mesh):
    a, b, peer, users = mesh
    async with a.client(users["alice"]) as alice:
        await alice.run("sh@b", WHO, task_id="from-a")
    with pytest.raises(TaskIdConflict):
        await peer.enqueue(b, "alice", WHO, task_id="from-a")
    with pytest.raises(NotFound):
        await peer.result(b, "alice", "from-a")


async def test_descendants_of_the_owners_task_come_home_as_the_owner_but_not_to_the_shell(mesh):
    a, *_ = mesh
    async with a.client() as owner:
        assert (await owner.run("script@b", delegating("owners@a", WHO))).report == "[owner@a]\n"
        grandparent = await owner.run("script@b", delegating("script@b", delegating("owners@a", WHO)))
        assert grandparent.report == "[owner@a]\n"
        assert (await owner.run("script@b", delegating("shell@a", WHO))).report == "permission_denied"
        by_way_of_home = await owner.run("script@b", delegating("script@a", delegating("shell@a", WHO)))
        assert by_way_of_home.report == "permission_denied"


async def test_a_grant_holds_only_as_written_and_only_while_its_task_is_open(mesh):
    a, _, peer, _ = mesh
    async with a.client() as owner:
        script = "await turn.write(turn.assignment.grant)\nawait asyncio.Event().wait()"
        await owner.send("script@b", script, task_id="granting")
        grant = (await until_task(owner, "granting", lambda task: task.report)).report
        assert (await peer.run(a, "owner@a", WHO, grant=grant, task_id="granted")).user == "owner@a"
        for wrong in (grant[:-1], grant.partition(".")[0], f"1.{'0' * 32}", "é"):
            assert (await peer.run(a, "owner@a", WHO, grant=wrong)).user == ""
        await owner.cancel("granting")
        await owner.wait("granting")
    assert (await peer.run(a, "owner@a", WHO, grant=grant)).user == ""
    assert (await peer.run(a, "owner@a", WHO, grant=grant, task_id="granted")).user == "owner@a"


async def test_settings_narrow_whom_a_peer_may_vouch_for(mesh):
    a, b, peer, users = mesh
    async with b.client() as owner, a.client(users["alice"]) as alice, a.client(users["bob"]) as bob:
        await owner.configure({"mesh.vouch": {"a": ["alice"], "*": []}})
        assert (await alice.run("sh@b", WHO)).report == "[alice]\n"
        narrowed = await bob.run("sh@b", WHO)
        assert (narrowed.user, narrowed.report) == ("bob", "[]\n")
        assert "a may not vouch for 'bob' (mesh.vouch)" in narrowed.notices[0]
        assert (await peer.run(b, "alice", WHO)).user == ""
        await owner.configure({"mesh.vouch": None})


async def test_the_decision_is_stored_at_first_receipt(mesh, tmp_path):
    a, b, peer, _ = mesh
    gate = Gate(tmp_path)
    async with a.client() as founder, b.client() as owner:
        await owner.send("kept", gate.wait, task_id="blocker")
        await until_held(owner, "blocker")
        for user in ("alice", "erin"):
            await peer.enqueue(b, user, WHO, task_id="decided", worker="kept")
        await owner.configure({"mesh.vouch": {"x": ["erin"]}})
        await founder.add_user("erin")
        gate.open()
        repeats = [await peer.run(b, user, WHO, task_id="decided", worker="kept") for user in ("alice", "erin")]
        assert [task.report for task in repeats] == ["[alice]\n", "[]\n"]
        assert [(await peer.run(b, user, WHO)).user for user in ("alice", "erin")] == ["", "erin"]
        await owner.configure({"mesh.vouch": None})
