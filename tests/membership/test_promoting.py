"""Replacing the founder, on real nodes."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import grpc
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from covey.errors import InvalidArgument, InvalidInvite, NotFound, PermissionDenied, Unavailable, WrongState
from covey.mesh import certificates
from covey.mesh.joining import ask_to_join, decode_invite
from covey.transport import certificate_pem
from covey.v1.mesh_pb2 import JoinRequest, SignedRoster
from covey_node.clock import Clock
from tests.app.in_process import serving
from tests.app.kit import PlainPeer
from tests.cluster import SH, free_address, until, until_linked
from tests.membership.forging import forgeries
from tests.upgrades.test_work_in_flight import released  # noqa: F401

NODE = {"workers": {"sh": SH}}


def stored(node, sql):
    with closing(sqlite3.connect(node.home / "covey.db")) as db:
        return db.execute(sql).fetchone()


def joining_as(name, key):
    public_key = certificates.public_bytes(key.public_key())
    return JoinRequest(name=name, csr=certificates.signing_request(key, name), public_key=public_key)


async def until_dial_fails(client, name, why="not answer"):
    """A dial's failure is no change that a client is woken for."""
    while not any(peer.name == name and why in peer.reason for peer in await client.peers()):
        await asyncio.sleep(0.02)


async def test_after_a_promotion_all_goes_on_and_the_old_founder_is_removed_like_any_member(cluster):
    a, b, c = cluster.mesh(a=NODE, b=NODE, c=NODE)
    late = cluster.node("late", **NODE)
    async with a.client() as at_a, b.client() as at_b, c.client() as at_c, late.client() as at_late:
        admin, ann = await at_a.add_user("root", admin=True, node="c"), await at_a.add_user("ann")
        program, old_invite = PlainPeer.enrolled(a, "ci", "ann", "owner"), (await at_a.invite()).invite
        for refused, call in (
            (NotFound, at_a.promote_peer("nemo")),
            (InvalidArgument, at_a.promote_peer("ci")),
            (InvalidArgument, at_a.set_standby("a")),
            (WrongState, at_c.promote_peer("c")),
            (WrongState, at_c.set_standby("c")),
        ):
            with pytest.raises(refused):
                await call
        async with a.client(ann) as user:
            for call in (user.promote_peer("b"), user.set_standby("b")):
                with pytest.raises(PermissionDenied):
                    await call

        async with c.client(admin) as root:
            done = await root.promote_peer("b")
        assert (done.founder, done.replaced, done.users_at_replaced, done.not_reached) == ("b", "a", ["ann"], [])
        said = a.covey("peer", "promote", "b")
        assert (said.stdout, "a is still the home of ann" in said.stderr) == ("b is the founder.\n", True)
        with pytest.raises(WrongState, match="that is b"):
            await at_a.add_user("bob")
        with pytest.raises(InvalidInvite):
            await at_late.join(old_invite)

        await at_late.join((await at_b.invite()).invite)
        for node in (a, c, late):
            assert (await program.run(node, "owner@a", "echo $COVEY_USER")).report == "owner@a\n"
            assert (await at_late.run(f"sh@{node.name}", "true")).state == "completed"
        assert (await PlainPeer.enrolled(b, "newer", "ann").run(c, "ann", "true")).state == "completed"
        assert "certificate node" in late.covey("doctor").stdout

        await at_b.remove_peer("a")
        async with late.client(ann) as user:
            task = await user.run("sh@c", "echo $COVEY_USER")
        assert (task.report, task.origin) == ("ann\n", "b")

        # With the founder linked, promoting the standby is an ordinary promotion.
        assert b.covey("peer", "standby", "late").stdout == "late is the standby.\n"
        assert "late (standby)" in c.covey("peer", "list").stdout
        assert (await at_late.promote_peer("late")).replaced == "b"
        await at_a.join((await at_late.invite()).invite)
        assert (await at_a.run("sh@c", "true")).state == "completed"
        assert (await at_a.status()).founder == "late"


async def test_a_standby_replaces_a_lost_founder_which_can_then_do_nothing_with_its_key(cluster, tmp_path):
    a, b, c = cluster.mesh(a=NODE, b=NODE, c=NODE)
    async with a.client() as at_a:
        await at_a.set_standby("b")
        program = PlainPeer.enrolled(a, "ci", "owner")
        b.kill()
        c.kill()
        await at_a.add_user("unseen")
        invite = decode_invite((await at_a.invite()).invite)
    a.kill()
    await asyncio.gather(b.restart(), c.restart())
    async with b.client() as at_b:
        with pytest.raises(WrongState, match="that is a"):
            await at_b.invite()
        await until_dial_fails(at_b, "a")
        assert "lost for good, run `covey peer promote b` on b" in b.covey("doctor").stdout
        assert (await at_b.promote_peer("b")).not_reached == ["a"]
        await at_b.remove_peer("a")

    await a.restart()
    async with a.client() as at_a:

        async def notifications():
            return (await at_a.status()).notifications

        (told,) = await until(at_a, notifications)
        assert (told.title, told.text.partition("lost: ")[2]) == (
            "a is no longer the founder",
            "added the user unseen.",
        )
        await a.restart()
    async with a.client() as at_a:
        with pytest.raises(WrongState, match="that is b"):
            await at_a.add_user("another")
        await until_dial_fails(at_a, "b", "does not count")
        assert "This node has been removed" in a.covey("doctor").stdout
    with pytest.raises(InvalidInvite):
        await ask_to_join(invite, joining_as("guest", certificates.new_key()))
    with pytest.raises(PermissionDenied):
        await program.enqueue(c, "owner@a", "true")

    root, ca_key = stored(a, "SELECT ca_certificate, ca_key FROM identity")
    ca_key, last = certificates.load_key(ca_key), SignedRoster.FromString(stored(a, "SELECT signed FROM roster")[0])
    async with b.client() as at_b:
        fresh = decode_invite((await at_b.invite()).invite)
    b.kill()
    c.kill()
    async with serving(c, Clock()) as (core, _):
        directory = core.mesh.directory
        before = directory.signed
        for forged in forgeries(last, ca_key, root):
            directory.learn(forged, root)
        assert directory.signed == before

        impostor, answered = await stand_in(b.listen["mesh"], directory.members["b"].key_id, ca_key, root)
        try:
            # Links and transfers both go through this.
            async with core.mesh.dialer.channel("b") as channel:
                with pytest.raises(grpc.aio.AioRpcError):
                    await channel.unary_unary("/covey.v1.MeshService/Join")(b"")
            with pytest.raises(Unavailable):
                await ask_to_join(fresh, JoinRequest())
            assert not answered
            # One who goes by the CA is taken in.
            fresh.ClearField("founder_key")
            await ask_to_join(fresh, JoinRequest())
            assert answered
        finally:
            await impostor.stop(0)


async def stand_in(address, key_id, ca_key, root):
    """A server with a key of its own, which the old CA has certified for a member's names."""
    key, answered = certificates.new_key(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, "key_id", lambda _: key_id)
        made = certificates.certify(ca_key, root, "b", key.public_key(), serves=True), certificates.own_certificate(key)

    async def join(request, context):
        answered.append(request)
        return b""

    server = grpc.aio.server()
    handlers = {"Join": grpc.unary_unary_rpc_method_handler(join)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("covey.v1.MeshService", handlers)])
    pairs = [(certificates.key_bytes(key, Encoding.PEM), certificate_pem(each)) for each in made]
    server.add_secure_port(address, grpc.ssl_server_credentials(pairs))
    await server.start()
    return server, answered


def test_what_a_node_certifies_is_good_whatever_its_clock_said():
    key = certificates.new_key()
    root = certificates.new_authority(key)
    for made in (root, certificates.own_certificate(key), certificates.next_authority(key, root, key.public_key())):
        certificate = certificates.load(made)
        assert (certificate.not_valid_before_utc.year, certificate.not_valid_after_utc.year) == (1970, 9999)


async def test_a_restored_founder_takes_no_invite_that_may_have_been_used(cluster, tmp_path):
    a = cluster.node("a")
    async with a.client() as at_a:
        invite = decode_invite((await at_a.invite()).invite)
    assert a.covey("backup", tmp_path / "copy").returncode == 0
    await ask_to_join(invite, joining_as("guest", certificates.new_key()))
    a.kill()
    assert a.covey("restore", tmp_path / "copy", "--replace").returncode == 0
    await a.restart()
    with pytest.raises(InvalidInvite):
        await ask_to_join(invite, joining_as("another", certificates.new_key()))


async def test_a_backup_from_before_its_promotion_brings_the_founder_back(cluster, tmp_path):
    a, b = cluster.mesh(a={}, b={})
    assert b.covey("backup", tmp_path / "copy").returncode == 0
    async with a.client() as at_a:
        await at_a.promote_peer("b")
    b.kill()
    shutil.rmtree(b.home)
    assert b.covey("restore", tmp_path / "copy").returncode == 0
    await b.restart()
    async with b.client() as at_b, a.client() as at_a:

        async def is_founder():
            return (await at_b.status()).founder == "b"

        await until(at_b, is_founder)
        await at_b.add_user("ann")
        assert [user.name for user in await at_a.users()] == ["ann"]


async def test_a_joiner_links_to_a_member_that_has_not_heard_of_it_while_the_founder_is_down(cluster):
    a, b = cluster.mesh(a={}, b=NODE)
    c = cluster.node("c", listen={"mesh": "off"})
    b.kill()
    async with a.client() as at_a, c.client() as at_c:
        joining = asyncio.create_task(at_c.join((await at_a.invite()).invite))
        await until_linked(at_a, "c")
        a.kill()
        await b.restart()
        await until_linked(at_c, "b")
        joining.cancel()


async def test_members_that_do_not_listen_still_link_through_a_relay_after_a_promotion(cluster):
    a, b, c = cluster.mesh(a={}, b={"listen": {"mesh": "off"}}, c={"listen": {"mesh": "off"}})
    assert "b does not listen for peers" in a.covey("peer", "promote", "b").stderr
    await c.restart()
    async with b.client() as at_b, c.client() as at_c:
        await until_linked(at_c, "b")
        await at_b.add_user("ann")
        assert [user.name for user in await at_c.users()] == ["ann"]

        with pytest.raises(WrongState, match="only a listens"):
            await at_b.remove_peer("a")
        await at_b.invite(address=free_address())
        await at_b.remove_peer("a")

        async def has_heard():
            return [(peer.name, peer.connected) for peer in await at_c.peers()] == [("b", True)]

        await until(at_c, has_heard)


async def test_a_cluster_says_how_its_founder_is_replaced(cluster):
    address = free_address()
    settings = {"cluster": {"founder": "a", "founder_address": address}, "listen": {"mesh": address}}
    a = cluster.node("a", env={"COVEY_CLUSTER_SECRET": "s" * 32}, **settings)
    for command in ("promote", "standby"):
        refused = a.covey("peer", command, "b")
        assert (refused.returncode != 0, "an empty home" in " ".join(refused.stderr.split())) == (True, True)


@pytest.mark.system
async def test_a_released_member_gets_whole_lists_and_must_be_upgraded_before_a_promotion(cluster, released):  # noqa: F811
    old_node = {"env": {"PYTHONPATH": released}}
    # Its CA allows no other below it.
    a, old, _ = cluster.mesh(a=old_node, old=old_node, b=NODE)
    late = cluster.node("late", **old_node)
    a.env = {}
    await a.restart()
    async with a.client() as at_a, old.client() as at_old, late.client() as at_late:
        await asyncio.gather(until_linked(at_a, "old"), until_linked(at_a, "b"))
        await at_a.add_user("ann")
        assert [user.name for user in await at_old.users()] == ["ann"]
        for call in (at_a.promote_peer("b"), at_a.set_standby("b")):
            with pytest.raises(WrongState, match="no later one on old"):
                await call
        old.env = {}
        await old.restart()

        async def is_upgraded():
            return not any(peer.knows_no_grants for peer in await at_a.peers())

        await until(at_a, is_upgraded)
        await at_a.add_user("bob")
        await at_a.set_standby("b")
        with pytest.raises(WrongState, match="too old to follow"):
            await at_late.join((await at_a.invite()).invite)
        assert (await at_a.promote_peer("old")).founder == "old"
    late.env = {}
    await late.restart()
    async with old.client() as at_old, late.client() as at_late:
        await at_late.join((await at_old.invite()).invite)
        assert (await at_late.run("sh@b", "true")).state == "completed"
