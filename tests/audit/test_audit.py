import asyncio
import contextlib
import sqlite3

import pytest

from covey.errors import AlreadyExists, InvalidArgument, PermissionDenied


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(a={}, b={})


@pytest.fixture
async def covey(mesh):
    async with mesh[0].client() as client:
        yield client


async def told(client, **filters):
    return [(each.actor, each.action, each.subject) for each in (await client.audit.list(**filters)).entries][::-1]


async def test_users_are_logged_under_whoever_changed_them_and_only_admins_read(covey, mesh):
    async with mesh[0].client(await covey.add_user("root", admin=True)) as root:
        async with mesh[0].client(await root.add_user("ann")) as ann:
            with pytest.raises(PermissionDenied):
                await ann.audit.list()
        with pytest.raises(AlreadyExists):
            await root.add_user("ann")
        await root.remove_user("ann")
        assert await told(root, action="user") == [
            *(("owner@a", "user.added", "root"), ("root", "user.added", "ann"), ("root", "user.removed", "ann")),
        ]
        first = await root.audit.list(actor="root", page_size=1)
        second = await root.audit.list(actor="root", page_size=1, page_token=first.next_page_token)
    assert (first.entries[0].action, second.entries[0].action, second.next_page_token) == (
        "user.removed",
        "user.added",
        "",
    )
    with pytest.raises(InvalidArgument):
        await covey.audit.list(page_token="x")


async def test_peers_are_logged_on_both_sides(covey, mesh):
    async with mesh[1].client() as joiner:
        assert await told(joiner, action="mesh") == [("owner@b", "mesh.joined", "a")]
    await covey.remove_peer("b")
    assert await told(covey, action="peer") == [
        ("owner@a", "peer.invited", mesh[0].listen["mesh"]),
        ("owner@b", "peer.added", "b"),
        ("owner@a", "peer.removed", "b"),
    ]


async def test_settings_are_logged_by_key_and_never_by_value_however_they_were_edited(covey, mesh):
    for _ in range(2):
        await covey.configure({"workers.w": {"command": ["sh"], "env": {"TOKEN": "hunter2"}}})
    mesh[0].kill()
    file = mesh[0].home / "covey.toml"
    file.write_text(file.read_text().replace("hunter2", "hunter3"))
    await asyncio.to_thread(mesh[0].start)
    page = await covey.audit.list(action="settings.changed")
    assert [dict(each.details) for each in page.entries] == [
        {"keys": "workers.w.env.TOKEN", "when": "while the node was down"},
        {"keys": "workers.w.command, workers.w.env.TOKEN"},
    ]
    assert "hunter" not in str(page)


@pytest.mark.parametrize("statement", ["UPDATE audit SET actor = 'x'", "DELETE FROM audit"])
def test_the_store_refuses_to_alter_the_log(mesh, statement):
    with (
        contextlib.closing(sqlite3.connect(mesh[0].home / "covey.db")) as db,
        pytest.raises(sqlite3.IntegrityError, match="append-only"),
    ):
        db.execute(statement)
