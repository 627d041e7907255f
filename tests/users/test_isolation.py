"""Named users: one token on every node, and nothing of another's."""

import hashlib
from functools import partial

import pytest

from covey import Client
from covey.errors import AlreadyExists, InvalidArgument, NotFound, PermissionDenied, Unauthenticated
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.app.kit import Gate, stored_states, until_held
from tests.cluster import SH, python_worker, until


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {
        "sh": SH,
        "boxed": {"command": ["sh"]},
        "unboxed": {"command": ["sh"], "sandbox": "off"},
        "alices": SH | {"users": ["alice"]},
        "script": python_worker("script"),
    }
    a, b = shared_cluster.mesh(a={}, b={"workers": workers})
    with a.blocking() as owner:
        return a, b, {name: owner.add_user(name, admin=name == "root") for name in ("alice", "bob", "root")}


@pytest.fixture
async def alice_and_bob(mesh):
    a, _, users = mesh
    async with a.client(users["alice"]) as alice, a.client(users["bob"]) as bob:
        yield alice, bob


async def test_one_token_works_on_every_node_and_only_its_digest_is_stored(mesh):
    *nodes, users = mesh
    token = users["alice"].token.encode()
    for node in nodes:
        async with node.client(users["alice"]) as alice:
            assert (await alice.run("sh@b", "echo $COVEY_USER")).report == "alice\n"
        stored = b"".join(file.read_bytes() for file in node.home.iterdir() if file.is_file())
        assert token not in stored
        assert hashlib.sha256(token).digest() in stored


async def test_two_users_on_one_persistent_worker_have_their_own_session_and_workspace(alice_and_bob):
    script = 'echo $COVEY_USER | tee -a "$COVEY_SESSION_DIR/seen" >> seen; cat "$COVEY_SESSION_DIR/seen" seen'
    alice, bob = alice_and_bob
    reports = [(await user.run("sh@b", script)).report.split() for user in (alice, bob, alice, bob)]
    assert reports == [["alice"] * 2, ["bob"] * 2, ["alice"] * 4, ["bob"] * 4]


@pytest.mark.skipif(bubblewrap_fault() is not None, reason="needs bubblewrap")
async def test_a_sandboxed_turn_finds_neither_another_users_files_nor_the_nodes(mesh, alice_and_bob):
    home, (alice, bob) = mesh[1].home, alice_and_bob
    look = f"find {home} /tmp/private -type f -printf '%f\\n' | sort; echo end"
    plant = 'touch alices-work "$COVEY_SESSION_DIR/alices-memory" /tmp/private'
    assert (await alice.run("boxed@b", f"{plant}; {look}")).report == "alices-memory\nalices-work\nprivate\nend\n"
    assert (await bob.run("boxed@b", look)).report == "end\n"


async def test_another_users_task_is_the_same_not_found_as_an_unknown_one(mesh, alice_and_bob):
    *nodes, users = mesh
    task_id = (await alice_and_bob[0].run("sh@b", "echo secret; exit 1")).task_id
    unknown = task_id[:8] + "z" * 12

    async def refusals(client, given):
        said = []
        for ask in (
            *(client.get, client.wait, client.output, client.tree, client.inbox),
            lambda given: client.cancel(given, attempt=1),
            lambda given: client.retry(given, attempt=1),
            lambda given: client.waive(given),
            lambda given: client.follow_up(given, "true"),
            lambda given: client.send("sh@b", "true", after=[given]),
            lambda given: client.list_tasks(parent_id=given),
        ):
            with pytest.raises(NotFound) as refusal:
                await ask(given)
            said.append((refusal.value.message.replace(given, "ID"), refusal.value.remedy))
        return said

    for node in nodes:
        for other in (users["bob"], users["root"], None):
            async with node.client(other) as client:
                expected = await refusals(client, unknown)
                assert await refusals(client, task_id) == await refusals(client, task_id[:16]) == expected
                assert task_id not in f"{await client.list_tasks()} {await client.status()}"


async def test_ids_of_different_users_never_meet(alice_and_bob):
    tasks = [await user.run("sh@b", f"echo {n}", task_id="same") for n, user in enumerate(alice_and_bob)]
    assert [(task.user, task.report) for task in tasks] == [("alice", "0\n"), ("bob", "1\n")]


async def test_a_worker_takes_only_its_users_and_with_no_sandbox_only_the_owner(mesh, alice_and_bob):
    _, b, users = mesh
    alice, bob = alice_and_bob
    assert (await alice.run("alices@b", "true")).state == "completed"
    for user, worker in ((bob, "alices@b"), (alice, "unboxed@b")):
        refused = await user.run(worker, "true")
        assert (refused.state, refused.reason_code) == ("failed", "permission_denied")
    assert "has no sandbox" in refused.reason
    async with b.client(users["root"]) as admin, b.client() as owner:
        assert (await admin.run("unboxed", "true")).reason_code == "permission_denied"
        assert (await owner.run("unboxed", "echo mine")).report == "mine\n"


async def test_admins_change_users_on_the_founder_and_only_the_owner_changes_settings(mesh, alice_and_bob):
    a, b, users = mesh
    alice, _ = alice_and_bob
    async with a.client(users["root"]) as admin, b.client(users["root"]) as admin_elsewhere:
        for denied in (
            *(alice.add_user("x"), alice.remove_user("bob"), alice.users(), alice.invite(), alice.remove_peer("b")),
            *(admin.settings(), admin.configure({"tasks.timeout_s": 1}), admin.invite(address="127.0.0.1")),
        ):
            with pytest.raises(PermissionDenied):
                await denied
        await admin_elsewhere.add_user("carol")
        assert "carol" in [user.name for user in await admin_elsewhere.users()]
        for name, refusal in (("Carol", AlreadyExists), ("owner", InvalidArgument), ("owner@b", InvalidArgument)):
            with pytest.raises(refusal):
                await admin.add_user(name)


async def test_a_turns_token_acts_for_its_user_never_administers_and_ends_with_the_turn(mesh):
    script = """
    denied = 0
    for call in (covey.users(), covey.invite(), covey.settings(), covey.waive(turn.task_id)):
        try:
            await call
        except errors.PermissionDenied:
            denied += 1
    return f"{denied} {(await covey.status()).user} {turn.credential}"
    """
    b = mesh[1]
    async with b.client() as owner:
        denied, user, credential = (await owner.run("script", script)).report.split()
    assert (denied, user) == ("4", "owner@b")
    async with Client(credential=credential) as late:
        with pytest.raises(Unauthenticated):
            await late.status()


async def test_a_removed_user_is_shut_out_of_every_node_and_their_work_stops(mesh, tmp_path):
    a, b, _ = mesh
    async with a.client() as owner:
        dave = await owner.add_user("dave")
        async with a.client(dave) as at_a, b.client(dave) as at_b:
            await at_b.status()
            await at_a.send("sh@b", Gate(tmp_path).wait, task_id="cut")
            await until_held(at_a, "cut")
            await owner.remove_user("dave")
            for open_client in (at_a, at_b):
                with pytest.raises(Unauthenticated):
                    await open_client.get("cut")
        async with b.client() as at_b:
            await until(at_b, partial(is_idle, at_b, "sh@b"))
    assert stored_states(b)["cut"] == "cancelled"


async def is_idle(client, handle):
    return all(worker.state == "asleep" for worker in await client.workers() if worker.handle == handle)
