"""A name is not an identity: its next holder finds nothing of the one before."""

import pytest

from covey.errors import NotFound
from covey.v1.mesh_pb2 import Envelope, ReadReportRequest, TaskKey
from covey.v1.task_service_pb2 import OutputPage
from tests.app.kit import Gate, PlainPeer, Runs, stored_states, until_held
from tests.cluster import SH, free_address, until_linked
from tests.upgrades.test_work_in_flight import stored

KEPT = SH | {"users": ["*", "nobody"]}
LEAVE = 'echo secret > note; echo secret > "$COVEY_SESSION_DIR/note"'
LOOK = 'echo "[$COVEY_USER]"; cat note "$COVEY_SESSION_DIR/note" 2>/dev/null; true'


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    settings = {"workers": {"sh": KEPT}, "mesh": {"vouch": {"ci": ["alice"], "slow": ["erin"]}}}
    return shared_cluster.mesh(a=settings, b=settings)


def ids_in_outbox(node):
    waiting = stored(node, "SELECT envelope FROM outbox WHERE kind = 'assignment'")
    return {Envelope.FromString(envelope).assignment.acting_user_id for envelope in waiting}


async def back(node, owner):
    await node.restart()
    await until_linked(owner, node.name)


async def test_a_user_added_again_finds_nothing_on_the_founder_or_on_a_peer_that_missed_both_changes(mesh):
    a, b = mesh
    async with a.client() as owner:
        async with a.client(await owner.add_user("dana")) as first:
            for node in "ab":
                await first.run(f"sh@{node}", LEAVE, task_id=f"on-{node}")
                assert (await first.run(f"sh@{node}", LOOK)).report == "[dana]\nsecret\nsecret\n"
            await first.items.add("A secret plan")
            await first.memory.remember("The secret is in the note.")
            b.kill()
            await first.send("sh@b", LEAVE, task_id="late")
        sent_for = ids_in_outbox(a)
        removed = await owner.remove_user("dana")
        again = await owner.add_user("dana")
        await back(b, owner)
        async with b.client(again) as second:
            assert not (await second.list_tasks()).tasks and not (await second.items.list()).items
            assert not (await second.memory.recall("secret")).memories
            for node in "ab":
                with pytest.raises(NotFound):
                    await second.get(f"on-{node}")
                task = await second.run(f"sh@{node}", LOOK, task_id=f"on-{node}")
                assert (task.user, task.report) == ("dana", "[dana]\n")
        assert sent_for == {removed.id} != {again.id} and again.id in a.covey("user", "list").stdout


async def test_a_late_task_of_a_removed_user_never_runs_for_the_next_one(mesh):
    a, b = mesh
    sender = PlainPeer.enrolled(a, "slow")
    async with a.client() as owner:
        first = await owner.add_user("erin")
        await owner.remove_user("erin")
        second = await owner.add_user("erin")
    for user_id, expected in ((first.id, ""), ("x:../y", ""), (second.id, "erin"), ("", "erin")):
        assert (await sender.enqueue(b, "erin", "true", acting_user_id=user_id)).user == expected
    assert (await sender.enqueue(b, f"erin.{second.id}", "true")).user == ""


async def test_a_node_that_takes_a_removed_ones_name_finds_nothing_and_is_sent_nothing(mesh, shared_cluster, tmp_path):
    a, b = mesh
    gate, runs = Gate(tmp_path), Runs(tmp_path)
    first, second = shared_cluster.node("c", workers={"sh": SH}), shared_cluster.node("c", workers={"sh": SH})
    async with a.client() as owner, b.client() as at_b, first.client() as old, second.client() as new:
        await old.join((await owner.invite()).invite)
        for node in "ab":
            await old.run(f"sh@{node}", LEAVE, task_id=f"c-on-{node}")
        await old.send("sh@b", gate.wait, task_id="c-held")
        await until_held(old, "c-held")
        first.kill()
        await until_linked(at_b, "c", connected=False)
        await at_b.send("sh@c", runs.note, task_id="for-the-old")
        b.kill()
        removed = await owner.remove_peer("c")
        await new.join((await owner.invite()).invite)
        await back(b, new)
        for node in "ab":
            task = await new.run(f"sh@{node}", LOOK, task_id=f"c-on-{node}")
            assert (task.user, task.report) == ("owner@c", "[owner@c]\n")
        assert (await at_b.wait("for-the-old")).reason_code == "peer_removed"
        await at_b.run("sh@c", "true")
        assert "for-the-old" not in stored_states(second) and not (await new.status()).set_aside
        # Only its user can give it to the new node.
        await at_b.retry("for-the-old")
        assert ((await at_b.wait("for-the-old")).state, runs.order()) == ("completed", ["for-the-old"])
        (listed,) = [peer for peer in await owner.peers() if peer.name == "c"]
        assert listed.id != removed.id and listed.id in a.covey("peer", "list").stdout
        await owner.remove_peer("c")


@pytest.mark.parametrize("user", ["alice", "a-stranger"])
async def test_a_program_enrolled_under_a_removed_ones_name_gets_none_of_its_results(mesh, user):
    a, b = mesh
    async with a.client() as owner:
        if user == "alice":
            await owner.add_user("alice")
        first = PlainPeer.enrolled(a, "ci")
        assert (await first.run(b, user, f"{LEAVE}; echo found", task_id="build")).report == "found\n"
        await owner.remove_peer("ci")
        second = PlainPeer.enrolled(a, "ci")
        read = ReadReportRequest(key=TaskKey(task_id="build", acting_user=user))
        try:
            for asking in (
                lambda: second.result(b, user, "build"),
                lambda: second.call(b, "ReadReport", read, OutputPage),
            ):
                with pytest.raises(NotFound):
                    await asking()
            # A user's session is theirs whoever sends. Nobody's was the removed program's.
            assert ("secret" in (await second.run(b, user, LOOK)).report) == (user == "alice")
        finally:
            await owner.remove_peer("ci")


async def test_a_reborn_pod_is_the_same_member_but_one_after_a_removal_is_not(cluster):
    settings = {
        "cluster": {"founder": "a", "founder_address": (address := free_address())},
        "env": {"COVEY_CLUSTER_SECRET": "5" * 32},
    }
    a, pod = cluster.node("a", **settings, listen={"mesh": address}, workers={"sh": SH}), cluster.node("b", **settings)

    async def run_reborn(prompt):
        pod.kill()
        for file in pod.home.glob("covey.db*"):
            file.unlink()
        await pod.restart()
        async with pod.client() as client:
            await until_linked(client, "a")
            return (await client.run("sh@a", prompt)).report

    await run_reborn(LEAVE)
    assert await run_reborn(LOOK) == "[owner@b]\nsecret\nsecret\n"
    pod.kill()
    async with a.client() as owner:
        await owner.remove_peer("b")
    assert await run_reborn(LOOK) == "[owner@b]\n"


async def test_settings_that_name_someone_are_told_of_when_the_name_is_freed_and_given_again(mesh):
    a, b = mesh

    def warnings():
        lines = " ".join(b.covey("doctor").stdout.split())
        return [words in lines for words in ("frank, whom the mesh does not have", "frank, but were written for an")]

    async with a.client() as owner, b.client() as at_b:
        await owner.add_user("frank")
        await at_b.configure({"workers.franks": SH | {"users": ["frank"]}})
        assert warnings() == [False, False]
        assert "workers.franks.users on b" in a.covey("user", "remove", "frank").stderr
        assert warnings() == [True, False]
        assert "workers.franks.users on b" in a.covey("user", "add", "frank").stderr
        assert warnings() == [False, True]
        (b.home / "covey.toml").touch()
        assert warnings() == [False, False]
