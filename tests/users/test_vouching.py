"""Whom a peer may act for without a grant, and what becomes of any other name."""

import pytest

from covey.errors import NotFound, PermissionDenied, TaskIdConflict
from tests.app.kit import Gate, PlainPeer, Runs, until_held
from tests.cluster import SH

WHO = 'echo "[$COVEY_USER]"'
ANYONE = SH | {"users": ["*", "nobody"]}


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {"sh": ANYONE | {"persistent": False}, "kept": ANYONE, "users": SH, "owners": SH | {"users": ["owner"]}}
    a, b = shared_cluster.mesh(a={"workers": workers}, b={"workers": workers})
    with a.blocking() as owner:
        users = {name: owner.add_user(name, admin=name == "root") for name in ("alice", "bob", "root")}
    return a, b, PlainPeer.enrolled(a, "x", "alice"), users


@pytest.fixture
async def configure_b(mesh):
    async with mesh[1].client() as owner:
        yield owner.configure
        await owner.configure({"mesh.vouch": None})


async def test_a_node_acts_for_its_owner_and_its_own_users_and_for_no_one_else(mesh):
    a, b, _, users = mesh
    async with a.client() as owner, a.client(users["alice"]) as alice:
        assert [(await client.run("sh@b", WHO)).report for client in (owner, alice)] == ["[owner@a]\n", "[alice]\n"]
    for user in ("alice", "owner@a"):
        task = await PlainPeer.of(b).run(a, user, WHO)
        assert (task.user, task.report) == ("", "[]\n")
        assert f"b is not the home of {user}" in task.notices[0]


async def test_a_program_acts_only_for_the_users_that_it_was_enrolled_for(mesh):
    a, b, peer, _ = mesh
    task = await peer.run(b, "alice", WHO)
    assert (task.user, task.report, list(task.notices)) == ("alice", "[alice]\n", [])
    for user in ("bob", "owner@a", "owner@b", "owner@x"):
        assert (await peer.run(b, user, WHO)).user == ""
    with pytest.raises(PermissionDenied, match="`covey peer enroll x --for alice --for bob`"):
        await peer.enqueue(a, "bob", WHO, worker="users")


async def test_a_programs_users_change_without_a_new_certificate_and_go_with_the_user(mesh):
    a, b, *_ = mesh
    peer = PlainPeer.enrolled(a, "changing")
    async with a.client() as owner:
        await owner.add_user("carol")
        assert (await peer.run(b, "carol", WHO)).user == ""
        await owner.enroll_peer("changing", users=["carol"])
        assert (await peer.run(b, "carol", WHO)).user == "carol"
        await owner.remove_user("carol")
        await owner.add_user("carol")
        assert (await peer.run(b, "carol", WHO)).user == ""
        with pytest.raises(NotFound):
            await owner.enroll_peer("b", users=["carol"])


async def test_only_the_founders_owner_can_be_given_to_a_program_and_only_by_that_owner(mesh):
    a, _, _, users = mesh
    peer = PlainPeer.enrolled(a, "trusted")
    async with a.client() as owner, a.client(users["root"]) as admin:
        for client, user in ((admin, "owner"), (admin, "owner@a"), (admin, "owner@b"), (owner, "owner@b")):
            with pytest.raises(PermissionDenied):
                await client.enroll_peer("trusted", users=[user])
        await owner.enroll_peer("trusted", users=["owner"])
    assert (await peer.run(a, "owner@a", WHO, worker="owners")).report == "[owner@a]\n"


@pytest.mark.parametrize(
    "claimed", ["", "mallory", "owner", "owner@a", "owner@nowhere", "Alice", "nobody", "nobody:b:x", "../.."]
)
async def test_any_other_name_runs_for_nobody_and_the_sender_is_told(mesh, claimed):
    a, _, peer, _ = mesh
    task = await peer.run(a, claimed, WHO)
    assert (task.user, task.report) == ("", "[]\n")
    assert "runs for nobody on a" in task.notices[0]
    for worker in ("owners", "users"):
        with pytest.raises(PermissionDenied, match=f"`workers.{worker}.users` does not list `nobody`"):
            await peer.enqueue(a, claimed, WHO, worker=worker)
    async with a.client() as owner:
        with pytest.raises(NotFound):
            await owner.get(task.task_id)


async def test_a_peer_that_may_vouch_for_no_one_gets_no_command_run(mesh, configure_b, tmp_path):
    a, b, peer, _ = mesh
    runs = Runs(tmp_path)
    await configure_b({"mesh.vouch": {"*": []}})
    async with a.client() as owner:
        task = await owner.run("users@b", runs.note)
    assert (task.state, task.reason_code) == ("failed", "permission_denied")
    assert "a may not vouch for 'owner@a' (mesh.vouch on b)" in task.reason and "workers.users.users" in task.reason
    with pytest.raises(PermissionDenied):
        await peer.enqueue(b, "alice", runs.note, worker="users")
    assert not runs.order()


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


async def test_settings_both_narrow_and_allow_but_never_give_the_owner_away(mesh, configure_b):
    a, b, peer, users = mesh
    async with a.client(users["alice"]) as alice, a.client(users["bob"]) as bob:
        await configure_b({"mesh.vouch": {"a": ["alice"], "*": []}})
        assert (await alice.run("sh@b", WHO)).report == "[alice]\n"
        narrowed = await bob.run("sh@b", WHO)
    assert (narrowed.user, narrowed.report) == ("bob", "[]\n")
    assert "a may not vouch for 'bob'" in narrowed.notices[0]
    assert (await peer.run(b, "alice", WHO)).user == ""
    await configure_b({"mesh.vouch": {"x": ["*"]}})
    assert [(await peer.run(b, user, WHO)).user for user in ("bob", "owner@a", "owner@b")] == ["bob", "owner@a", ""]


async def test_an_attempt_keeps_the_decision_of_its_receipt(mesh, configure_b, tmp_path):
    _, b, peer, _ = mesh
    gate = Gate(tmp_path)
    async with b.client() as owner:
        await owner.send("kept", gate.wait, task_id="blocker")
        await until_held(owner, "blocker")
    for user in ("alice", "bob"):
        await peer.enqueue(b, user, WHO, task_id="decided", worker="kept")
    await configure_b({"mesh.vouch": {"x": ["bob"]}})
    gate.open()
    repeats = [await peer.run(b, user, WHO, task_id="decided", worker="kept") for user in ("alice", "bob")]
    assert [task.report for task in repeats] == ["[alice]\n", "[]\n"]


async def test_a_retry_is_decided_anew(mesh, configure_b):
    _, b, peer, _ = mesh
    for user in ("alice", "bob"):
        await peer.run(b, user, WHO, task_id="anew")
    await configure_b({"mesh.vouch": {"x": ["bob"]}})
    with pytest.raises(PermissionDenied, match="may not vouch for 'alice'"):
        await peer.enqueue(b, "alice", WHO, task_id="anew", attempt=2)
    task = await peer.run(b, "bob", WHO, task_id="anew", attempt=2)
    assert (task.attempt, task.report) == (2, "[bob]\n")
