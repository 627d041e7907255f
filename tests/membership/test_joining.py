"""Invites, and who is refused."""

import asyncio
import base64
import sqlite3
from contextlib import closing

import grpc
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from covey.errors import AlreadyExists, InvalidInvite, PermissionDenied, Unavailable, WrongState
from covey.mesh import certificates
from covey.mesh.joining import ask_to_join, decode_invite, mutual_tls
from covey.transport import ANY_NODE, certificate_pem, open_channel, refusal_of
from covey.v1.mesh_pb2 import Frame, Hello, JoinRequest
from tests.app.kit import Gate, PlainPeer, Runs, until_held
from tests.cluster import SH, free_address, until_linked


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(**{name: {"workers": {"sh": SH | {"users": ["*", "nobody"]}}} for name in "abc"})


@pytest.fixture
async def owners(mesh):
    a, b, c = mesh
    async with a.client() as at_a, b.client() as at_b, c.client() as at_c:
        yield at_a, at_b, at_c


def joining_as(name):
    return JoinRequest(name=name, csr=certificates.signing_request(certificates.new_key(), name))


async def test_members_learn_of_each_other_and_link_directly(owners):
    for owner, others in zip(owners, ("bc", "ac", "ab"), strict=True):
        for other in others:
            await until_linked(owner, other)
            assert (await owner.run(f"sh@{other}", "echo hi")).node == other


def test_a_nodes_key_is_in_no_other_home(mesh):
    a, b, _ = mesh
    with closing(sqlite3.connect(b.home / "covey.db")) as db:
        key, ca_key = db.execute("SELECT key, ca_key FROM identity").fetchone()
    at_founder = b"".join(file.read_bytes() for file in a.home.iterdir() if file.is_file())
    assert ca_key is None
    assert key not in at_founder
    assert base64.b64encode(key)[48:96] not in at_founder


async def test_an_invite_admits_one_of_those_who_race_for_it(owners):
    invite = decode_invite((await owners[0].invite()).invite)
    names = [f"racer{n}" for n in range(5)]
    answers = await asyncio.gather(*(ask_to_join(invite, joining_as(name)) for name in names), return_exceptions=True)
    assert sorted(type(answer).__name__ for answer in answers) == ["InvalidInvite"] * 4 + ["JoinResponse"]
    (winner,) = [peer.name for peer in await owners[0].peers() if peer.name in names]
    await owners[0].remove_peer(winner)


async def test_a_spent_an_expired_and_a_cut_invite_are_refused(owners):
    at_a, at_b, at_c = owners
    spent, expired = (await at_a.invite()).invite, (await at_a.invite(valid_s=1e-6)).invite
    await at_b.join(spent)
    for invite, why in ((spent, "has been used"), (expired, "has expired"), (spent[:-40], "not a whole invite")):
        with pytest.raises(InvalidInvite, match=why):
            await at_c.join(invite)


async def test_a_name_in_use_is_refused_and_does_not_spend_the_invite(owners):
    invite = decode_invite((await owners[0].invite()).invite)
    with pytest.raises(AlreadyExists):
        await ask_to_join(invite, joining_as("b"))
    await ask_to_join(invite, joining_as("other"))
    await owners[0].remove_peer("other")


async def test_only_the_founder_invites_and_removes(owners):
    for change in (owners[1].invite(), owners[1].remove_peer("c"), owners[1].add_user("x")):
        with pytest.raises(WrongState, match="that is a"):
            await change


async def test_an_invites_credential_is_good_only_for_joining(mesh, owners):
    invite = decode_invite((await owners[0].invite()).invite)
    credentials = mutual_tls(invite.ca_certificate, invite.certificate, invite.key)
    for node in mesh[:2]:
        with pytest.raises(PermissionDenied):
            await PlainPeer(credentials).enqueue(node, "owner@c", "true")
        async with open_channel(node.listen["mesh"], credentials, ANY_NODE) as channel:
            link = channel.stream_stream("/covey.v1.MeshService/Link", Frame.SerializeToString, Frame.FromString)
            with pytest.raises(grpc.aio.AioRpcError) as refused:
                await link(iter([Frame(hello=Hello(protocol=1, oldest_protocol=1))])).read()
        assert isinstance(refusal_of(refused.value), PermissionDenied)


async def test_a_caller_without_a_certificate_of_the_mesh_gets_no_connection(mesh, tmp_path):
    a, runs = mesh[0], Runs(tmp_path)
    trust, key, ca_key = (a.home / "ca.pem").read_bytes(), certificates.new_key(), certificates.new_key()
    foreign = certificates.certify(ca_key, certificates.new_authority(ca_key), "b", key.public_key(), serves=True)
    for own in ((), (certificates.key_bytes(key, Encoding.PEM), certificate_pem(foreign))):
        with pytest.raises(grpc.aio.AioRpcError) as refused:
            await PlainPeer(grpc.ssl_channel_credentials(trust, *own)).enqueue(a, "owner@b", runs.note)
        assert refused.value.code() == grpc.StatusCode.UNAVAILABLE
    await PlainPeer.enrolled(a, "certified", "owner").run(a, "owner@a", runs.note, task_id="certified")
    assert runs.order() == ["certified"]


async def test_a_removed_plain_peer_is_refused_by_every_member(mesh, owners):
    peer = PlainPeer.enrolled(mesh[0], "leaving")
    assert (await peer.run(mesh[1], "", "true", task_id="earlier")).state == "completed"
    await owners[0].remove_peer("leaving")
    for node in mesh:
        for refused in (peer.enqueue(node, "", "true"), peer.result(node, "", "earlier")):
            with pytest.raises(PermissionDenied):
                await refused


async def test_a_removed_node_is_shut_out_and_comes_back_with_nothing_left_hanging(owners, tmp_path):
    at_a, at_b, at_c = owners
    gate, runs = Gate(tmp_path), Runs(tmp_path)
    await at_b.send("sh@c", gate.wait, task_id="to-c")
    await at_c.send("sh@b", gate.wait, task_id="from-c")
    await asyncio.gather(until_held(at_b, "to-c"), until_held(at_c, "from-c"))

    await at_a.remove_peer("c")
    ended = await at_b.wait("to-c")
    assert (ended.state, ended.reason_code) == ("interrupted", "peer_removed")
    await at_c.send("sh@a", runs.note, task_id="while-out")
    while not all("does not count" in peer.reason for peer in await at_c.peers() if not peer.external):
        await asyncio.sleep(0.02)
    assert "c" not in {worker.node for worker in await at_b.workers()}
    assert runs.order() == []
    # The worker that c's task held is free again.
    assert (await at_b.run("sh@b", "true")).state == "completed"

    await at_c.join((await at_a.invite()).invite)
    stopped = await at_c.wait("from-c", timeout_s=60)
    assert (stopped.state, stopped.cancel_cause) == ("cancelled", "removed")
    assert ((await at_c.wait("while-out")).state, runs.order()) == ("completed", ["while-out"])
    # c never heard that b gave up on this one, and is still running it.
    await until_linked(at_b, "c")
    await at_b.retry("to-c")
    assert (await at_b.wait("to-c", timeout_s=60)).reason_code == "wrong_state"
    gate.open()
    assert (await at_b.run("sh@c", "echo back")).report == "back\n"


async def test_an_address_on_invite_and_on_join_opens_and_advertises_the_listener(cluster):
    off = {"listen": {"mesh": "off"}, "workers": {"sh": SH}}
    a, b = cluster.start(a=off, b=off)
    address_a, address_b = free_address(), free_address()
    async with a.client() as at_a, b.client() as at_b:
        with pytest.raises(WrongState, match="does not listen"):
            await at_a.invite()
        (founder,) = await at_b.join((await at_a.invite(address=address_a)).invite, address=address_b)
        assert (founder.address, founder.connected) == (address_a, True)
        assert [peer.address for peer in await at_a.peers()] == [address_b]
        assert (await at_b.status()).listeners["mesh"] == address_b


async def test_the_mesh_works_while_the_founder_is_down_and_members_pass_its_list_on(mesh, owners):
    (a, _, c), (at_a, at_b, _) = mesh, owners
    leaving = PlainPeer.enrolled(a, "missed")
    c.kill()
    user, at_home_on_a = await at_a.add_user("newcomer", node="c"), await at_a.add_user("settler")
    await at_a.remove_peer("missed")
    a.kill()
    await c.restart()
    await until_linked(at_b, "c")
    await at_b.workers()
    async with c.client(user) as newcomer:
        assert (await newcomer.run("sh@b", "echo $COVEY_USER")).report == "newcomer\n"
    async with c.client(at_home_on_a) as settler:
        with pytest.raises(Unavailable):
            await settler.send("sh@b", "true")
    with pytest.raises(PermissionDenied):
        await leaving.enqueue(c, "", "true")
    await a.restart()
