"""What can go wrong on the way to a branch: cut-off movers, rewritten history, bad repairs, and odd repositories."""

import asyncio
import shutil

import pytest

from covey import moving
from covey.errors import InvalidArgument, NotFound
from covey.v1 import landing_pb2 as wire
from covey.v1.worktree_pb2 import Chunk
from covey.worktrees import Worktrees
from tests.landing.kit import AUTHOR, FILES, App, states, until_entry, work

_DENIER = AUTHOR | {"command": ["sh", "-c", "cat >/dev/null; echo 'VERDICT: changes'"]}


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return [shared_cluster.node(workers={"author": AUTHOR, "denier": _DENIER})]


@pytest.fixture
async def ann(mesh, owner, tmp_path):
    """A named user, whose branch the node cannot move."""
    async with mesh[0].client(await owner.add_user(f"ann{abs(hash(tmp_path))}")) as client:
        yield client


class Killed(Exception):
    pass


async def passed(client, app, *names):
    listed = await client.landings.land(names, repository=app.path)
    await until_entry(client, names[-1], lambda entry: entry.state == "passed")
    return listed.queues[0].id


async def move_without_a_word(client, queue_id):
    async def call(method, *rest):
        if method == "ReportBranch":
            raise Killed
        return await client.call(method, *rest)

    with pytest.raises(Killed):
        await moving.catch_up(call, queue_id)


async def test_a_named_users_branch_moves_to_the_middle_of_a_batch_whose_last_entry_is_bad(ann, app):
    names = app.branch("good", {"good": ""}), app.branch("last", {"bad": ""})
    app.commit({"mine": ""})
    assert states(await app.land(ann, *names)) == {"good": "landed", "last": "left_out"}


async def test_a_cancel_after_a_move_that_nobody_has_reported_finds_the_entry_landed(ann, app):
    await move_without_a_word(ann, await passed(ann, app, app.branch("moved", {"moved": ""})))
    assert states(await ann.landings.cancel(["moved"])) == {"moved": "landed"}


async def test_a_cancel_that_loses_to_a_mover_ends_as_landed_and_so_does_the_rest_of_the_batch(ann, app):
    queue_id = await passed(ann, app, app.branch("one", {"1": ""}), app.branch("two", {"2": ""}))

    async def call(method, *rest):
        if method == "ReportBranch":
            await ann.call("CancelLandings", wire.ListLandingsRequest(names=["one"]), wire.LandingList)
        return await ann.call(method, *rest)

    await moving.catch_up(call, queue_id)
    assert states(await ann.landings.list()) == {"one": "landed", "two": "landed"} and app.files() == {"1", "2"}


async def test_a_commit_that_the_user_amends_before_the_move_is_reported_does_not_land_again(ann, app):
    await app.done(ann, "amended", "echo theirs >>list")
    await move_without_a_word(ann, await passed(ann, app, "amended"))
    app.write({"list": "start\nmine\n"})
    app.git("commit", "-qa", "--amend", "--no-edit")
    tip, (entry,) = app.git("rev-parse", "main"), (await ann.landings.wait(["amended"])).landings
    assert (entry.state, entry.rounds) == ("landed", 0) and app.git("rev-parse", "main") == tip


async def test_a_commit_from_a_task_of_the_same_name_elsewhere_is_not_taken_for_the_entry(ann, app):
    await app.done(ann, "docs", "touch docs")
    await passed(ann, app, "docs")
    app.git("commit", "-q", "--allow-empty", "--date=2020-01-01", "-m", "Theirs\n\nCovey-Task: docs")
    assert states(await ann.landings.wait(["docs"])) == {"docs": "landed"} and app.files() == {"docs"}


async def test_two_who_wait_for_a_branch_that_cannot_move_do_not_wake_each_other(ann, app, monkeypatch):
    app.branch("twice", {"list": "theirs\n"})
    app.write({"list": "mine\n"})
    await passed(ann, app, "twice")
    tries, catch_up, seen = [], moving.catch_up, asyncio.Queue()
    monkeypatch.setattr(moving, "WHILE_OBSTRUCTED", moving.Backoff((3600,)))
    monkeypatch.setattr(moving, "catch_up", lambda *given: tries.append(given) or catch_up(*given))
    waits = [asyncio.create_task(ann.landings.wait(["twice"], on_change=seen.put_nowait)) for _ in range(2)]
    for _ in range(8):
        await seen.get()
        await ann.run("author", "true")
    assert len(tries) == 2
    monkeypatch.undo()
    await ann.landings.cancel(["twice"])
    assert [states(listed) for listed in await asyncio.gather(*waits)] == [{"twice": "left_out"}] * 2


async def test_another_user_finds_no_such_queue(ann, owner, app):
    queue = (await app.land(owner, app.branch("private", {"private": ""}))).queues[0]
    for method, request, answer in (
        ("ListLandings", wire.ListLandingsRequest(queue_id=queue.id), wire.LandingList),
        ("CancelLandings", wire.ListLandingsRequest(queue_id=queue.id), wire.LandingList),
        ("ReadLanding", wire.ReadLandingRequest(queue_id=queue.id, tip=queue.passed, passed=queue.passed), Chunk),
        ("ReportBranch", wire.BranchReport(queue_id=queue.id, version=queue.version, is_gone=True), wire.LandingQueue),
    ):
        with pytest.raises(NotFound):
            await ann.call(method, request, answer)


async def test_the_node_moves_the_branch_although_it_has_moved_since_the_request_was_made(owner, app):
    stale = await Worktrees(owner.call).offer_branch(app.path, "main")
    app.commit({"mine": ""})
    assert (await owner.call("Land", wire.LandRequest(into=stale), wire.LandingList)).queues[0].tip.deliver


async def test_what_a_reset_took_off_the_branch_lands_again_and_nothing_lands_without_it(owner, app):
    await app.done(owner, "under", "touch under")
    await app.done(owner, "over", "touch over", after=["under"])
    await app.land(owner, "under")
    app.git("reset", "-q", "--hard", "HEAD~")
    assert "builds on under, which main no longer has" in (await app.land(owner, "over")).landings[0].reason
    await app.land(owner, "under")
    app.git("commit", "-q", "--amend", "-m", "Reworded")
    assert states(await app.land(owner, "over")) == {"over": "landed"} and app.files() == {"under", "over"}


async def test_a_request_that_is_repeated_after_its_work_has_landed_adds_nothing(owner, app):
    offer, name = Worktrees(owner.call).offer_branch, app.branch("repeated", {"repeated": ""})
    request = wire.LandRequest(into=await offer(app.path, "main"), sources=[{"branch": await offer(app.path, name)}])
    await owner.call("Land", request, wire.LandingList)
    landed = await owner.landings.wait([name])
    assert (await owner.call("Land", request, wire.LandingList)).landings == landed.landings


async def test_work_for_a_branch_that_was_deleted_is_left_out(ann, app):
    app.git("branch", "topic")
    await ann.landings.land([app.branch("late", {"late": ""})], into="topic", repository=app.path)
    app.git("branch", "-D", "topic")
    (entry,) = (await ann.landings.wait(["late"])).landings
    assert entry.state == "left_out" and "no branch topic" in entry.reason


async def test_a_branch_that_is_landed_anew_replaces_its_older_commit(ann, app):
    await passed(ann, app, app.branch("redone", {"old": ""}))
    app.git("branch", "-D", "redone")
    assert states(await app.land(ann, app.branch("redone", {"new": ""}))) == {"redone": "landed"}
    assert app.files() == {"new"}


async def test_work_that_lands_after_its_follow_up_does_not_undo_that(owner, app):
    await app.done(owner, "sketch", "touch scrap kept")
    await owner.run("", work("rm scrap"), task_id="tidy", follows="sketch", repository=app.path)
    assert set(states(await app.land(owner, "tidy", "sketch")).values()) == {"landed"} and app.files() == {"kept"}


async def test_markers_that_a_repair_has_left_never_land(owner, app):
    await app.done(owner, "marked", "echo theirs >>list")
    app.commit({"list": "start\nmine\n"})
    (first,) = (await app.land(owner, "marked")).landings
    branch = (await owner.get(first.task_id)).worktree.branch
    for name in (branch, "marked"):
        (entry,) = (await app.land(owner, name)).landings
        assert entry.state == "left_out" and "conflict" in entry.reason and "list" in entry.reason
    assert (app.path / "list").read_text() == "start\nmine\n"


async def test_a_conflict_that_has_no_markers_is_not_settled_by_a_repair_that_does_nothing(owner, app):
    await app.done(owner, "revives", "echo theirs >>list")
    app.git("rm", "-q", "list")
    app.commit({})
    (entry,) = (await app.land(owner, "revives")).landings
    assert entry.state == "left_out" and "'list' as git chose it" in entry.reason and not (app.path / "list").exists()
    (entry,) = (await app.land(owner, "revives")).landings
    assert (entry.state, entry.rounds) == ("landed", 0) and (app.path / "list").exists()


async def test_a_repair_that_changes_nothing_costs_no_run_of_the_tests(owner, app):
    await app.done(owner, "stubborn", "touch x")
    app.commit({"y": ""})
    (entry,) = (await app.land(owner, "stubborn")).landings
    found = (await owner.get(entry.task_id)).verification
    assert (entry.state, entry.rounds) == ("left_out", 1) and "not checked again" in found.reason and not found.checks


async def test_taking_an_entry_out_stops_its_repair(owner, app):
    await app.done(owner, "slow", "echo theirs >>list", repair="sleep 600")
    app.commit({"list": "start\nmine\n"})
    await owner.landings.land(["slow"], repository=app.path)
    entry = await until_entry(owner, "slow", lambda entry: entry.state == "sent_back")
    await owner.landings.cancel(["slow"])
    assert (await owner.wait(entry.task_id)).state == "cancelled"


async def test_rejected_work_does_not_get_in_under_another_task(owner, app):
    await owner.run("author", work("echo '# mine' >>.covey.toml"), task_id="cheat", **app.worktree)
    await app.done(owner, "on-cheat", "touch a", base="cheat", after_any=["cheat"])
    denied = await owner.run("author", work("touch denied"), task_id="denied", review="denier", **app.worktree)
    assert denied.outcome != "completed"
    await app.done(owner, "on-denied", "touch b", base="denied", after_any=["denied"])
    await owner.run("", work("true"), task_id="chat", follows="denied", message=True, repository=app.path)
    cheat, *others = (await app.land(owner, "on-cheat", "on-denied", "chat")).landings
    assert "'.covey.toml' was changed" in cheat.reason and not app.files()
    assert [entry.reason for entry in others] == ["it holds work of denied that its review has not approved"] * 2


async def test_a_branch_that_changes_the_checks_must_pass_the_new_ones_too(owner, app):
    stricter = FILES[".covey.toml"].replace("sh check.sh", "test -e more")
    assert states(await app.land(owner, app.branch("strict", {".covey.toml": stricter}))) == {"strict": "left_out"}


async def test_a_name_of_both_a_task_and_a_branch_must_say_which(owner, app):
    await app.done(owner, "both", "touch task")
    app.branch("both", {"branch": ""})
    with pytest.raises(InvalidArgument, match="both a task and a branch"):
        await owner.landings.land(["both"], repository=app.path)
    for name in ("task:both", "refs/heads/both"):
        await owner.landings.land([name], repository=app.path)
        await owner.landings.wait(["both"])
    assert app.files() == {"task", "branch"}


async def test_a_branch_with_an_odd_name_moves_with_its_files_in_a_linked_worktree_also_by_an_alias(owner, app):
    name, linked = "1=ü/$(x)'", app.path / "linked"
    app.branch("a/b#1", {"1": ""}), app.branch("second", {"2": ""})
    app.git("worktree", "add", "-q", "-b", name, linked)
    app.git("config", f"branch.{name}.mergeOptions", "--no-ff --squash")
    app.git("symbolic-ref", "refs/heads/alias", f"refs/heads/{name}")
    await app.land(owner, "a/b#1", into=name)
    await app.land(owner, "second", into="alias")
    assert app.files(name) == {"1", "2"} and not app.git("-C", linked, "status", "-s") and not app.files()


async def test_a_linked_worktree_that_git_no_longer_knows_does_not_move_the_branch_around_it(owner, app):
    app.branch("astray", {"astray": ""})
    app.git("worktree", "add", "-q", "-b", "inner", "inner")
    (app.path / "inner/.git").unlink()
    await owner.landings.land(["astray"], into="inner", repository=app.path)
    await until_entry(owner, "astray", lambda entry: "git worktree prune" in entry.reason)
    app.git("worktree", "prune")
    await owner.landings.wait(["astray"])
    assert app.files("inner") == {"astray"} and not app.files()


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_large_files_and_submodules_come_along(ann, app, tmp_path):
    app.git("lfs", "install", "--local")
    app.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", App(tmp_path / "lib").path, "lib")
    app.commit({".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "old.bin": "old"})
    await ann.send("author", work("echo large >new.bin"), task_id="large", land=True, repository=app.path)
    app.commit({"check.sh": "test -e lib/list && grep -q large new.bin\n"})
    assert states(await ann.landings.wait(["large"])) == {"large": "landed"}
    assert (app.path / "new.bin").read_text() == "large\n" and "git-lfs" in app.git("show", "main:new.bin")
    assert not app.git("status", "-s")


async def test_a_push_with_no_names_pushes_what_has_landed_before(mesh, owner, app, tmp_path):
    app.git("clone", "-q", "--bare", ".", tmp_path / "remote")
    await app.land(owner, app.branch("early", {"early": ""}))
    assert mesh[0].covey("land", "--push", tmp_path / "remote", cwd=app.path).returncode == 0
    assert app.git("-C", tmp_path / "remote", "rev-parse", "main") == app.git("rev-parse", "main")
