"""A peer that runs in the test's process, where its clock can leap and it can be made to misbehave."""

import asyncio
import itertools
import time

import pytest

from covey.errors import NotFound, PermissionDenied, WrongState
from covey.ids import new_id
from covey.v1.check_pb2 import Decision, Judgement, JudgeRequest
from covey.v1.coding_pb2 import Verification
from covey.v1.mesh_pb2 import Envelope, Verdict
from covey.v1.worktree_pb2 import BundlePlace, BundleRequest
from covey_node.membership import links
from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Event
from tests.checks.parts import acceptance, await_start, coder, let_pass
from tests.clock import DAY, FakeClock, in_process
from tests.cluster import Node, until_linked, until_task

_numbers = itertools.count()


@pytest.fixture
async def peer(client, tmp_path):
    workers = {"gated": coder("gated"), "plain": coder("plain"), "mute": coder(runner="acp", permissions="deny")}
    workers["coder"] = coder()
    profiles = acceptance({"name": "never", "command": ["false"]})
    node = Node(tmp_path / "peer", f"p{next(_numbers)}", workers=workers, task_acceptance=profiles)
    async with in_process(node, FakeClock(time.time())) as core, node.client() as own:
        await own.join((await client.invite()).invite)
        yield core
    await client.remove_peer(node.name)


async def test_an_origin_does_not_believe_a_completion_that_it_never_accepted(client, peer, repo):
    def claim_verified(tx, row):
        row.task.verification.CopyFrom(Verification(label="verified", node="a"))
        peer.lifecycle.apply(tx, row, Event.COMPLETE)

    peer.stages.answered = claim_verified
    task = await client.run(f"gated@{peer.name}", "true", **repo.worktree)
    assert (task.state, task.reason_code, task.verification.label) == ("failed", "not_verified", "evidence_unavailable")


async def test_a_follow_up_that_changes_nothing_is_known_without_the_peers_word(client, peer, repo):
    def say_no_start(tx, row):
        row.task.worktree.start = ""
        answered(tx, row)

    answered, peer.stages.answered = peer.stages.answered, say_no_start
    task = await client.run(f"coder@{peer.name}", "echo good > answer", **repo.worktree)
    idle = await client.wait((await client.follow_up(task.task_id, "true")).task_id)
    assert (task.verification.label, idle.verification.label) == ("verified", "nothing_changed")


async def test_a_peer_cannot_pass_a_change_off_as_a_message_that_changed_nothing(client, peer, repo):
    def claim_no_change(tx, row):
        row.task.worktree.start = row.task.worktree.commit
        answered(tx, row)

    task = await client.run(f"coder@{peer.name}", "echo good > answer", **repo.worktree)
    answered, peer.stages.answered = peer.stages.answered, claim_no_change
    spoiling = await client.follow_up(task.task_id, "echo spoilt > answer", message=True)
    assert (await client.wait(spoiling.task_id)).verification.label == "failed"


async def test_a_peer_whose_grant_has_ended_gets_no_commit_judged_and_no_base(client, peer, repo):
    task = await client.run(f"coder@{peer.name}", "echo good > answer", **repo.worktree)
    assert task.verification.label == "verified"
    row = rows.find(peer.store.reader, peer.mesh.directory.holders.scope_of("owner@a"), task.task_id)
    key, grant = peer.executor.key(row), row.assignment(peer.store.reader).grant
    asked = JudgeRequest(key=key, grant=grant, decision=Decision(id=new_id(), commit=task.worktree.commit))
    with pytest.raises(PermissionDenied, match="has ended"):
        await peer.mesh.links.call("a", "JudgeCommit", asked, Judgement)
    with pytest.raises(NotFound):
        wanted = BundleRequest(key=key, base=True, commit=task.worktree.base)
        await peer.mesh.links.call("a", "PrepareBundle", wanted, BundlePlace)


async def test_a_peer_waits_off_the_clock_for_the_verdict_on_its_own_attempt_turn_and_commit(client, peer, repo, cache):
    task = await client.send(f"gated@{peer.name}", "touch new", timeout_s=60, **repo.worktree)
    await asyncio.to_thread(await_start, cache)
    peer.clock.advance(DAY)
    row = rows.find(peer.store.reader, peer.mesh.directory.holders.scope_of("owner@a"), task.task_id)
    right = {"key": peer.executor.key(row), "attempt": 1, "turn": 1, "commit": row.task.worktree.commit}
    for wrong in ({"attempt": 2}, {"turn": 2}, {"commit": "f" * 40}):
        envelope = Envelope(verdict=Verdict(state="failed", **right | wrong))
        await peer.store.write(lambda tx, envelope=envelope: peer.receiver.handlers["verdict"](tx, "a", envelope))
    await asyncio.to_thread(let_pass, cache)
    task = await client.wait(task.task_id)
    assert (task.state, task.verification.label) == ("completed", "verified")


async def test_waiting_for_a_base_does_not_use_up_the_turns_time(client, peer, repo):
    call, back = peer.mesh.links.call, asyncio.Event()

    async def when_back(*arguments):
        await back.wait()
        return await call(*arguments)

    peer.mesh.links.call = when_back
    task = await client.send(f"plain@{peer.name}", "true", timeout_s=60, **repo.worktree)
    await until_task(client, task.task_id, lambda task: "waiting for its base" in task.reason)
    peer.clock.advance(DAY)
    back.set()
    assert (await client.wait(task.task_id)).state == "completed"


async def test_a_peer_that_knows_no_outlines_never_passes_for_having_had_one(client, repo, monkeypatch, tmp_path):
    monkeypatch.setattr(links, "PROTOCOL", 1)
    node = Node(tmp_path / "old", "old", workers={"plain": coder("plain")})
    repo.commit({"web/f": ""})
    in_folder = {"worktree": True, "repository": repo.path / "web"}
    async with in_process(node, FakeClock(time.time())), node.client() as own:
        await own.join((await client.invite()).invite)
        assert "none of your tags and branches" in (await client.run("plain@old", "true", **repo.worktree)).notices[0]
        with pytest.raises(WrongState, match="too old for a worktree with a start in web"):
            await client.send("plain@old", "true", **in_folder)
    await until_linked(client, "old", connected=False)
    unaware = await client.send("plain@old", "true", **in_folder)
    async with in_process(node, FakeClock(time.time())):
        task = await client.wait(unaware.task_id)
    assert task.state == "failed" and "too old" in task.reason
    await client.remove_peer("old")


async def test_a_task_that_may_run_no_commands_goes_unchecked(client, peer):
    peer.runners["acp"] = lambda turn: turn.write("Done.")
    task = await client.run(f"mute@{peer.name}", "")
    assert (task.outcome, task.verification.label) == ("completed", "unchecked")
    assert task.verification.reason == "its worker may run no commands"
