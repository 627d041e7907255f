"""A node that meets another version of Covey: in its database, or at the other end of a link."""

import asyncio
import contextlib
import shutil
import sqlite3

import pytest

from covey.errors import NoRoute, PermissionDenied, WrongState
from covey.mesh import link
from covey_node.clock import Clock
from covey_node.membership import links
from covey_node.store.migrate import FORMAT_VERSION
from tests.app.in_process import serving
from tests.app.kit import PlainPeer
from tests.checks.parts import acceptance, coder, declare
from tests.cluster import Node, python_worker, until, until_linked, until_task
from tests.delegation.test_grants import after, delegating, leaving
from tests.upgrades.test_work_in_flight import released  # noqa: F401
from tests.worktrees.repos import Repo

ECHO = {"workers": {"echo": python_worker("echo")}}


@pytest.mark.parametrize("files", [["covey.db"], ["covey.db", "covey.db-wal"]], ids=["stopped", "killed"])
def test_a_database_from_a_newer_version_is_refused_byte_for_byte_untouched(tmp_path, files):
    node = Node(tmp_path / "a", "a")
    with contextlib.closing(sqlite3.connect(tmp_path / "covey.db")) as db:
        db.executescript(f"PRAGMA journal_mode=WAL; CREATE TABLE future (x); PRAGMA user_version={FORMAT_VERSION + 1}")
        if "covey.db-wal" not in files:
            db.execute("PRAGMA wal_checkpoint")
        copies = [node.home / shutil.copy(tmp_path / name, node.home) for name in files]
    before = [(copy.read_bytes(), copy.stat().st_mtime_ns) for copy in copies]
    refused = node.covey("serve")
    assert refused.returncode == 1
    assert f"format {FORMAT_VERSION + 1}, from a newer Covey" in refused.stderr
    assert [(copy.read_bytes(), copy.stat().st_mtime_ns) for copy in copies] == before


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    """`today` runs as a process. `newer` is run by each test, with another range of protocols."""
    today, newer = shared_cluster.mesh(today=ECHO, newer=ECHO)
    newer.kill()
    return today, newer


def speak(monkeypatch, oldest, newest):
    for module in (link, links):
        monkeypatch.setattr(module, "OLDEST_PROTOCOL", oldest)
        monkeypatch.setattr(module, "PROTOCOL", newest)


async def test_nodes_whose_protocols_overlap_share_work_in_the_older_one(mesh, monkeypatch):
    today, newer = mesh
    current = link.PROTOCOL
    speak(monkeypatch, current, current + 1)
    async with serving(newer, Clock()) as (core, owner), today.client() as other:
        assert (await owner.run("echo@today", "down")).report == "down"
        assert (await other.run("echo@newer", "up")).report == "up"
        assert core.mesh.links.get("today").protocol == current


async def test_nodes_with_no_protocol_in_common_do_not_link_and_both_say_why(mesh, monkeypatch):
    today, newer = mesh
    oldest, current = link.OLDEST_PROTOCOL, link.PROTOCOL
    speak(monkeypatch, current + 1, current + 2)
    async with serving(newer, Clock()) as (_, owner), today.client() as other:
        for client, name in [(owner, "today"), (other, "newer")]:
            peer = await refused_peer(client, name)
            assert not peer.connected
            assert f"{oldest} to {current}" in peer.reason
            assert f"{current + 1} to {current + 2}" in peer.reason
        assert (await owner.send("echo@today", "later")).reason_code == "in_outbox"


async def refused_peer(client, name):
    # A new reason for a link that stays down wakes no waiter.
    async with asyncio.timeout(60):
        while "protocol" not in (peer := {peer.name: peer for peer in await client.peers()}[name]).reason:
            await asyncio.sleep(0.05)
    return peer


@pytest.mark.system
async def test_a_mesh_with_a_released_node_shares_work_and_goes_on_when_that_is_upgraded(cluster, released, tmp_path):  # noqa: F811
    def by_way_of(first, *others):
        return f"script@{first}", delegating(*by_way_of(*others)) if others else "return turn.user"

    workers = {"workers": {"script": python_worker("script", concurrency=4)}}
    a, old, c = cluster.mesh(a=workers, old=workers | {"env": {"PYTHONPATH": released}}, c=workers)
    with a.blocking() as owner:
        ann, otto = owner.add_user("ann"), owner.add_user("otto", node="old")
        assert {peer.name: peer.knows_no_grants for peer in owner.peers()} == {"old": True, "c": False}
    for home, user, name in ((a, None, "owner@a"), (a, ann, "ann"), (old, None, "owner@old"), (old, otto, "otto")):
        async with home.client(user) as covey:
            for way in (["old"], ["c", "old"], ["old", "c", "a"], ["c", "old", "a"], ["c", "a", "old"]):
                assert (way, (await covey.run(*by_way_of(*way))).report) == (way, name)
    async with a.client() as covey:
        with pytest.raises(WrongState, match="old is too old to be the origin"):
            await covey.send(*by_way_of("c"), origin="old")
        assert (await covey.run(*by_way_of("old", "a"), origin="c")).report == "owner@a"
    for peer, name in ((PlainPeer.of(old), "ann"), (PlainPeer.enrolled(a, "ci"), "otto")):
        with pytest.raises(PermissionDenied):
            await peer.enqueue(c, name, "return 'x'", worker="script")

    async with old.client() as covey, a.client() as owner:
        failed = await covey.run("script@old", "raise ValueError")
        with pytest.raises(WrongState, match="too old for a review"):
            await covey.follow_up(failed.task_id, "return 'x'", review="me")
        with pytest.raises(WrongState, match="too old for a new time limit"):
            await covey.retry(failed.task_id, timeout_s=60)
        await owner.run("script@old", leaving("script@c", "return 'x'", "of-old"))
        with pytest.raises(WrongState, match="too old for a review"):
            await owner.follow_up("of-old", "return 'x'", review="me")

    # A released holder does not tell when descendants end, but the user's cancel ends its grant all the same.
    async with a.client(ann) as covey:
        script = "await turn.write(turn.assignment.grant)\n" + leaving("script@old", "return 'x'", "left")
        grant = (await covey.run("script@old", script, task_id="over")).report.removesuffix("left")
        assert (await PlainPeer.of(old).run(c, "ann", "return turn.user", worker="script", grant=grant)).report == "ann"
        await covey.cancel("over")
        with pytest.raises(PermissionDenied, match="has ended or was stopped"):
            await PlainPeer.of(old).enqueue(c, "ann", "return 'x'", worker="script", grant=grant)

    async with old.client(otto) as covey:
        script = after(gate := tmp_path / "open", "await covey.send('script@a', 'return turn.user', task_id='child')")
        await covey.send("script@c", script, task_id="in-flight")
        await until_task(covey, "in-flight", "running")
    old.env = {}
    await old.restart()
    async with a.client() as owner, old.client(otto) as covey:
        await until(owner, lambda: knows_grants(owner, "old"))
        # That task went out with no grant. What its holder sends meanwhile gets to see no other.
        await covey.run("script@a", "return 'private'", task_id="private")
        looking = "return str([task.task_id for task in (await covey.list_tasks()).tasks])"
        assert (await PlainPeer.of(c).run(a, "otto", looking, worker="script", task_id="it")).report == "['it']"
        gate.touch()
        await covey.wait("in-flight")
        assert (await covey.wait("child")).report == "otto"
    with pytest.raises(PermissionDenied):
        await PlainPeer.of(c).enqueue(a, "owner@old", "return 'x'", worker="script")


@pytest.mark.system
async def test_a_node_gives_the_leave_of_a_released_one_only_to_those_whose_upgrade_it_can_see(cluster, released):  # noqa: F811
    old = ECHO | {"env": {"PYTHONPATH": released}}
    dials_out = old | {"listen": {"mesh": "off"}}
    _, laptop, _ = cluster.mesh(hub=old, laptop=dials_out, other=dials_out)
    async with laptop.client() as owner:

        async def has_heard_of_all():
            return {worker.node for worker in await owner.workers()} == {"hub", "laptop", "other"}

        await until(owner, has_heard_of_all)
        await owner.run("echo@hub", "What it has heard is on disk after this.")
    laptop.env = {}
    await laptop.restart()
    async with laptop.client() as owner:
        assert {peer.name: peer.knows_no_grants for peer in await owner.peers()} == {"hub": True, "other": False}


@pytest.mark.system
async def test_a_released_node_is_no_relay_and_no_end_until_it_is_upgraded(cluster, released):  # noqa: F811
    old, dials_out = {"env": {"PYTHONPATH": released}}, ECHO | {"listen": {"mesh": "off"}}
    _, hub, new, laptop = cluster.mesh(first=old, hub={}, new=dials_out, laptop=dials_out | old)

    async def is_refused():
        return any(peer.name == "laptop" and peer.reason.startswith("no_route") for peer in await client.peers())

    async with new.client() as client:
        await until(client, is_refused)
        with pytest.raises(NoRoute):
            await client.send("echo@laptop", "not yet")
        laptop.env = {}
        await laptop.restart()
        await until_linked(client, "laptop")
        assert (await client.run("echo@laptop", "now")).report == "now"
        hub.kill()
        await until_linked(client, "laptop", connected=False)
        assert [peer.name for peer in await client.peers() if peer.connected] == ["first"]


@pytest.mark.system
async def test_a_child_that_a_released_node_sends_is_not_verified_without_the_checks(cluster, released, tmp_path):  # noqa: F811
    declare(repo := Repo(tmp_path / "repo"), {"name": "unit", "command": ["test ! -e bad"]})
    sender = {"coder": coder(sandbox="off", env={"PYTHONPATH": released})}
    lenient = {"task_acceptance": acceptance({"name": "lenient", "command": ["true"]})}
    a, _ = cluster.mesh(
        a={"workers": {"coder": coder()}} | lenient, old={"workers": sender, "env": {"PYTHONPATH": released}}
    )
    async with a.client() as owner:
        root = await owner.run("coder@old", "covey task send coder@a --worktree --id kid 'touch bad'", **repo.worktree)
        assert ".covey.toml judges none of its children, whatever their label: old is too old" in root.notices
        found = (await owner.wait("kid")).verification
    assert found.label == "unchecked" and found.reason.endswith("the checks in .covey.toml were not run")


async def knows_grants(client, name):
    return not any(peer.knows_no_grants for peer in await client.peers() if peer.name == name)
