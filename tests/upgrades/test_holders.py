"""Users, sessions and members that the released code stored keep their things, and no one else gets them."""

import asyncio
import time

import pytest

from covey.errors import NotFound, PermissionDenied, Unauthenticated, WrongState
from tests.app.kit import PlainPeer
from tests.cluster import until, until_linked
from tests.upgrades.test_work_in_flight import released, stored  # noqa: F401
from tests.users.test_names import KEPT, LEAVE, LOOK, ids_in_outbox

pytestmark = pytest.mark.system


def folders(node):
    return {path for top in ("sessions", "workspaces") for path in (node.home / top).rglob("note")}


async def upgrade(node):
    node.env = {}
    await node.restart()


async def test_a_home_of_format_1_with_users_sessions_and_a_program_is_migrated_whole(cluster, released):  # noqa: F811
    old = {"workers": {"sh": KEPT | {"users": ["*"]}}, "env": {"PYTHONPATH": released}}
    old["mesh"] = {"vouch": {"ci": ["alice"], "gone": ["alice"]}}
    a, b, c = nodes = cluster.mesh(a=old, b=old, c=old)

    async def reports(user, prompt, on="ab", task_id=""):
        async with a.client(user) as client:
            return {(await client.run(f"sh@{at}", prompt, task_id=task_id and task_id + at)).report for at in on}

    async with a.client() as owner:
        with pytest.raises(WrongState, match="too old"):
            await owner.add_user("guest", expires_at=time.time() + 60)
        users = {name: await owner.add_user(name) for name in ("alice", "bob", "carol")}
        for user in (None, *users.values()):
            await reports(user, LEAVE, task_id="left-on-")
        async with a.client(users["alice"]) as alice:
            await alice.items.add("Write the notes")
            await alice.memory.remember("Releases are cut on Tuesdays.")
        program, gone = PlainPeer.enrolled(a, "ci"), PlainPeer.enrolled(a, "gone")
        await program.run(b, "alice", "echo built", task_id="build")
        await gone.run(b, "alice", "echo built", task_id="gones")
        unlisted = PlainPeer.enrolled(a, "unlisted")
        await unlisted.run(b, "alice", "echo built", task_id="unlisteds")
        await owner.remove_user("bob")
        await owner.remove_peer("gone")
    before = [folders(node) for node in nodes]
    assert stored(b, "PRAGMA user_version") == [1] and len(before[1]) == 8

    # Under a released founder.
    await upgrade(b)
    async with a.client() as owner, b.client() as at_b:
        await until_linked(owner, "b")
        ids = {user.name: user.id for user in await at_b.users()}
        await owner.remove_user("carol")
        assert await reports(await owner.add_user("carol"), LOOK, on="b") == {"[carol]\n"}

    c.kill()
    async with a.client(users["alice"]) as alice:
        await alice.send("sh@c", "true", task_id="unsent")
    await upgrade(a)
    assert ids_in_outbox(a) == {ids["alice"]}
    await c.restart()
    async with a.client() as owner:
        await until_linked(owner, "b")
        await until_linked(owner, "c")
        assert (await owner.users())[0].id == ids["alice"] and (await owner.users())[1].id != ids["carol"]
        assert [folders(node) for node in nodes] == before
        assert await reports(None, LOOK) == {"[owner@a]\nsecret\nsecret\n"}
        assert await reports(users["alice"], LOOK) == {"[alice]\nsecret\nsecret\n"}
        async with a.client(users["alice"]) as alice:
            assert {(await alice.wait(name)).state for name in ("left-on-b", "unsent")} == {"completed"}
            assert (await alice.items.list()).items and (await alice.memory.recall("releases")).memories
        assert (await program.result(b, "alice", "build")).report == "built\n"
        assert "secret" in (await program.run(b, "alice", LOOK)).report
        # With no entry in mesh.vouch it keeps its certificate and its results, and works once its users are named.
        assert (await unlisted.result(b, "alice", "unlisteds")).report == "built\n"
        with pytest.raises(PermissionDenied, match="covey peer enroll unlisted --for alice"):
            await unlisted.enqueue(b, "alice", LOOK)
        await owner.enroll_peer("unlisted", users=["alice"])
        assert "secret" in (await unlisted.run(b, "alice", LOOK)).report

        assert await reports(await owner.add_user("bob"), LOOK, on="abc", task_id="left-on-") == {"[bob]\n"}
        with pytest.raises(NotFound):
            await PlainPeer.enrolled(a, "gone").result(b, "alice", "gones")

        # The node that is still released honours a new token, and an end date.
        replaced = await owner.replace_token("alice")
        assert not replaced.not_reached and await reports(replaced, "echo still", on="c") == {"still\n"}
        ending = await owner.replace_token("alice", expires_at=time.time() + 2)

    async def is_refused(user):
        async with c.client(user) as client:
            return isinstance((await asyncio.gather(client.workers(), return_exceptions=True))[0], Unauthenticated)

    async with c.client() as at_c:
        assert await is_refused(users["alice"])
        await until(at_c, lambda: is_refused(ending))
