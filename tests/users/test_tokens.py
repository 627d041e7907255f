"""Replacing a token, and its end date."""

import asyncio
import json
import time
from types import SimpleNamespace

import aiohttp
import pytest
from google.protobuf.empty_pb2 import Empty

from covey.errors import InvalidArgument, NotFound, PermissionDenied, Unauthenticated, WrongState
from covey.v1.dashboard_pb2 import SignInLink
from tests.app.in_process import JumpingClock, serving
from tests.app.kit import Gate, until_held
from tests.clock import DAY, settled
from tests.cluster import SH, Node, free_address, python_worker, until_linked


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {"sh": SH, "script": python_worker("script")}
    return shared_cluster.mesh(a={"workers": workers}, b={"workers": workers, "listen": {"http": free_address()}})


async def test_a_new_token_ends_all_that_the_old_one_has_open_and_loses_nothing(mesh, tmp_path):
    a, b = mesh
    gate, url = Gate(tmp_path), f"http://{b.listen['http']}"
    async with a.client() as owner, aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as web:
        user = await owner.add_user("alice", node="b")
        async with a.client(user) as at_a, b.client(user) as at_b:
            await at_b.memory.remember("Releases are cut on Tuesdays.")
            await at_b.run("sh@a", "echo mine > $COVEY_SESSION_DIR/note")
            await at_b.send("sh@b", gate.wait, task_id="open")
            await until_held(at_b, "open")
            waits = [asyncio.create_task(client.wait("open")) for client in (at_a, at_b)]
            stream = await web.get(f"{url}/v1/tasks/open/events", headers={"Authorization": f"Bearer {user.token}"})
            await web.get((await at_b.call("MakeSignInLink", Empty(), SignInLink)).url)
            assert (await at_a.memory.recall("releases")).memories
            assert "open" in await (await web.get(f"{url}/ui/tasks", raise_for_status=True)).text()

            new = SimpleNamespace(**json.loads(a.covey("user", "token", "alice", "--json").stdout))
            assert [type(ended) for ended in await asyncio.gather(*waits, return_exceptions=True)] == [
                Unauthenticated
            ] * 2
            assert "unauthenticated" in await stream.text()
            assert (await web.get(f"{url}/ui/tasks", allow_redirects=False)).status != 200
            for client in (at_a, at_b):
                with pytest.raises(Unauthenticated):
                    await client.status()
        async with b.client(new) as alice:
            gate.open()
            assert (await alice.wait("open")).state == "completed"
            assert (await alice.run("sh@a", "cat $COVEY_SESSION_DIR/note")).report == "mine\n"
            assert (await alice.memory.recall("releases")).memories
        assert (new.id, new.not_reached) == (user.id, []) and new.token != user.token
    audit = a.covey("audit", "--json").stdout
    assert "user.token_replaced" in audit and new.token not in audit


async def test_a_user_replaces_only_their_own_token_in_person_and_cannot_put_off_its_end(mesh):
    a, b = mesh
    ends_at = time.time() + DAY
    async with a.client() as owner:
        user, _ = await owner.add_user("bob", node="b", expires_at=ends_at), await owner.add_user("carol")
        async with b.client(user) as bob:
            for name, expires_at in (("carol", None), ("no-one", None), ("bob", 0), ("bob", ends_at + 1)):
                with pytest.raises(PermissionDenied):
                    await bob.replace_token(name, expires_at=expires_at)
            script = "try: await covey.replace_token('bob')\nexcept errors.CoveyError as error: return error.code"
            assert (await bob.run("script@a", script)).report == "permission_denied"
            answers = await asyncio.gather(*(bob.replace_token("bob") for _ in "12"), return_exceptions=True)
        (new,) = [answer for answer in answers if not isinstance(answer, Unauthenticated)]
        assert new.token_expires_at == ends_at
        async with a.client(new) as bob:
            assert (await bob.replace_token("bob", expires_at=ends_at - 1)).token_expires_at == ends_at - 1
        assert (await owner.replace_token("bob", expires_at=0)).token_expires_at == 0
        with pytest.raises(NotFound):
            await owner.replace_token("no-one")
        for expires_at in (1, -1, float("nan"), float("inf")):
            for refused in (
                owner.replace_token("bob", expires_at=expires_at),
                owner.add_user("x", expires_at=expires_at),
            ):
                with pytest.raises(InvalidArgument):
                    await refused


async def test_a_node_that_was_not_reached_is_named_and_refuses_the_old_token_once_it_links(mesh):
    a, b = mesh
    async with a.client() as owner:
        user = await owner.add_user("dana", node="b")
        b.kill()
        assert "Not reached: b." in a.covey("user", "token", "dana").stderr
        await b.restart()
        await until_linked(owner, "b")
        await owner.run("sh@b", "true")
    async with b.client(user) as dana:
        with pytest.raises(Unauthenticated):
            await dana.status()


async def test_a_token_ends_on_its_date_says_so_and_leaves_the_roster(tmp_path):
    node, clock = Node(tmp_path / "a", "a", workers={"script": python_worker("script")}), JumpingClock()
    async with serving(node, clock) as (core, owner):
        user = await owner.add_user("erin", expires_at=clock.now() + DAY)
        async with node.client(user) as erin:
            await erin.send("script", "await asyncio.Event().wait()", task_id="open")
            waiting = asyncio.create_task(erin.wait("open"))
            await erin.status()
            clock.jump(days=2)
            with pytest.raises(Unauthenticated, match="the token of erin expired on"):
                await waiting
        await settled(core)
        assert not core.mesh.directory.accounts["erin"].token_sha256
        async with node.client(user) as erin:
            with pytest.raises(Unauthenticated, match="the token of erin expired on"):
                await erin.status()
        with pytest.raises(WrongState, match="has expired"):
            await owner.replace_token("erin")
        async with node.client(await owner.replace_token("erin", expires_at=clock.now() + DAY)) as erin:
            assert (await erin.get("open")).user == "erin"


def test_the_commands_take_an_end_date_and_list_it(mesh):
    a, _ = mesh
    day = f"{time.localtime().tm_year + 2}-03-31"
    assert f"{day} 23:59" in a.covey("user", "add", "frank", "--expires", day).stdout
    assert f"{day} 23:59" in a.covey("user", "list").stdout
    assert "is not an end date" in a.covey("user", "token", "frank", "--expires", "soon").stderr
    assert a.covey("user", "token", "frank", "--expires", "never").returncode == 0
    assert day not in a.covey("user", "list").stdout
