"""What a label may say, whose work is judged, what is remembered of a run, and how files are judged again."""

import asyncio
import shlex
import sys

import pytest

from covey.errors import WrongState
from tests.checks.parts import await_start, let_pass, statuses
from tests.cluster import until_task

anywhere = pytest.mark.parametrize("node", ["a", "b"])
GOOD, NOTHING = "echo good > answer", "true"
COVEY = f"{shlex.quote(sys.executable)} -m covey_node"


@pytest.fixture
def repo(repo, request):
    repo.commit({"name": request.node.name})
    return repo


@pytest.fixture
def service(folder):
    """What the profile `outside` runs: a script that is no part of the work."""
    return (folder / "outside/service").write_text


async def finished(client, sending):
    return await client.wait((await sending).task_id)


@anywhere
async def test_a_worker_that_changes_nothing_is_not_called_verified(client, repo, node):
    repo.commit({"answer": "good\n"})
    idle = await client.run(f"coder@{node}", "git commit -q --allow-empty -m done", **repo.worktree)
    assert (idle.outcome, idle.verification.label) == ("completed", "nothing_changed")
    assert [check.ending for check in idle.verification.checks] == ["passed", "passed"]

    busy = await finished(client, client.follow_up(idle.task_id, "touch more"))
    idle_again = await finished(client, client.follow_up(busy.task_id, NOTHING))
    assert (busy.verification.label, idle_again.verification.label) == ("verified", "nothing_changed")


async def test_a_task_that_first_runs_after_its_follow_up_is_not_verified_for_that_work(client, repo):
    ahead = await client.send("reviewer@a", "sleep 600")
    task = await client.send("coder@a", NOTHING, after_any=[ahead.task_id], **repo.worktree)
    await client.cancel(task.task_id)
    await client.cancel(ahead.task_id)
    busy = await finished(client, client.follow_up(task.task_id, GOOD))
    idle = await finished(client, client.retry(task.task_id))
    assert (busy.verification.label, idle.verification.label) == ("verified", "nothing_changed")


async def test_a_retry_that_finds_the_work_done_is_verified_in_a_workspace_too(client):
    idle = await client.run("theirs@b", NOTHING)
    task = await client.run("theirs@b", "test -e retried || { touch retried; exit 1; }")
    task = await finished(client, client.retry(task.task_id))
    assert (idle.verification.label, task.attempt, task.verification.label) == ("nothing_changed", 2, "verified")


@anywhere
async def test_a_follow_up_from_a_reviewers_turn_is_judged_by_whoever_judges_the_checkout(nodes, client, repo, node):
    task = await client.run(f"coder@{node}", GOOD, **repo.worktree)
    turns = f"$(echo 'echo bad > answer'; echo '{GOOD}; touch mended')"
    await client.run(f"reviewer@{node}", f'{COVEY} task follow-up {task.task_id} "{turns}" --id fix-{node}')

    fix = await client.wait(f"fix-{node}")
    assert (fix.origin, fix.turns, fix.verification.label, fix.verification.profile) == (node, 2, "verified", "unit")
    assert await statuses(client, fix) == [("rejected", "exit_status"), ("accepted", "")]
    assert await client.checks.output(fix.verification.decision_id, "command-1") == b"good\n"
    assert await statuses(client, task) == [("accepted", "")]


@anywhere
async def test_a_message_into_a_checkout_is_judged_if_it_changes_something(client, repo, node):
    task = await client.run(f"coder@{node}", "echo half > answer; echo RESULT: partial", **repo.worktree)
    asking = await finished(client, client.follow_up(task.task_id, NOTHING, message=True))
    spoiling = await finished(client, client.follow_up(task.task_id, "echo bad > answer", message=True))
    assert (asking.outcome, asking.turns, asking.verification.label) == ("completed", 1, "unchecked")
    assert (asking.verification.reason, spoiling.verification.label) == (
        "it is a message, and changed nothing",
        "failed",
    )


async def test_a_follow_up_that_overtakes_a_waiting_check_leaves_its_commit_to_be_judged(client, repo, cache):
    ahead = await client.send("gated@a", NOTHING, **repo.worktree)
    await asyncio.to_thread(await_start, cache)
    task = await client.send("coder@a", GOOD, **repo.worktree)
    await finished(client, client.follow_up(task.task_id, "echo bad > answer; echo RESULT: partial"))
    await asyncio.to_thread(let_pass, cache)
    await client.wait(ahead.task_id)
    assert (await client.wait(task.task_id)).verification.label == "verified"


@pytest.mark.parametrize(("mishap", "code"), [("sleep 600", "check_timed_out"), ("kill -9 $$", "exit_status")])
async def test_only_a_finished_run_is_remembered(client, repo, service, mishap, code):
    service(mishap)
    first = await client.run("outside@a", GOOD, **repo.worktree)
    service("true")
    later = await client.run("outside@a", GOOD, **repo.worktree)
    assert (first.state, first.reason_code, later.verification.label) == ("failed", code, "verified")


@pytest.mark.parametrize(("worker", "in_worktree"), [("outside@a", True), ("outside@b", True), ("outside@a", False)])
async def test_the_user_has_rejected_files_judged_again_without_a_turn(
    nodes, client, repo, service, worker, in_worktree
):
    where, work = repo.worktree if in_worktree else {}, "echo ran >> runs; seq 30000; echo The work is done."
    service("exit 1")
    task = await client.run(worker, work, **where)
    still_down = await finished(client, client.checks.recheck(task.task_id))
    service("true")
    said = await asyncio.to_thread(nodes[0].covey, "task", "recheck", task.task_id, "--wait")

    passed = await client.get(task.task_id)
    assert (task.state, still_down.state, still_down.turns, said.returncode) == ("failed", "failed", 1, 0), said
    assert (passed.outcome, passed.attempt, passed.turns, passed.verification.label) == ("completed", 3, 1, "verified")
    assert (passed.summary, passed.worktree.commit) == (task.summary, task.worktree.commit)
    assert (await client.output(task.task_id)).endswith("30000\nThe work is done.\n")
    assert await statuses(client, task) == [*[("rejected", "exit_status")] * 2, ("accepted", "")]
    assert (await client.checks.recheck(task.task_id, attempt=2)).attempt == 3
    if in_worktree:
        assert repo.read(passed, "runs") == "ran"
        assert (await client.run(worker, work, **where)).verification.label == "verified"


async def test_a_required_task_that_fails_its_recheck_no_longer_meets_its_requirement(client, service):
    service("true")
    await client.run("reviewer@a", f"{COVEY} task send outside@a 'touch needed' --id needed --required\n{NOTHING}")
    met = await client.wait("needed")
    service("exit 1")
    unmet = await finished(client, client.checks.recheck("needed"))
    assert (met.requirement.state, unmet.requirement.state) == ("satisfied", "failed")


async def test_a_follow_up_has_its_start_on_record_before_its_turn_can_move_the_checkout(client, repo):
    task = await client.run("coder@a", GOOD, **repo.worktree)
    later = await client.follow_up(task.task_id, "echo begun; sleep 600")
    later = await until_task(client, later.task_id, lambda task: task.report)
    await client.cancel(later.task_id)
    assert later.worktree.start == task.worktree.commit


async def test_a_worker_is_told_to_change_a_file_only_after_a_finished_run(client, repo):
    killed = await client.run(
        "own-script@a", "echo 'kill -9 $$' > own.sh\necho 'exit 1' > own.sh\ntrue", **repo.worktree
    )
    first, second = killed.report.split("The acceptance check")[1:]
    assert ["Only changed files" in note for note in (first, second)] == [False, True]


async def test_a_worker_may_not_ask_for_a_recheck_and_its_retry_gets_none(client, repo, service):
    service("exit 1")
    task = await client.run("outside@a", GOOD, **repo.worktree)
    await finished(client, client.checks.recheck(task.task_id))
    service("true")
    asking = await client.run("reviewer@a", f"{COVEY} task recheck {task.task_id} 2>&1; true")
    assert "only the user" in asking.report
    assert (await finished(client, client.retry(task.task_id))).reason_code == "unchanged"


@anywhere
async def test_a_recheck_is_refused_after_a_turn_that_left_no_answer(client, repo, node):
    task = await client.run(f"coder@{node}", "echo bad > answer\necho half > answer; exit 1", **repo.worktree)
    assert (task.state, task.turns) == ("failed", 2)
    with pytest.raises(WrongState, match="without an answer"):
        await client.checks.recheck(task.task_id)


async def test_a_recheck_is_refused_if_a_peers_workspace_has_changed(client):
    task = await client.run("theirs@b", "touch earlier")
    await client.run("theirs@b", "touch later")
    with pytest.raises(WrongState, match="no longer as"):
        await client.checks.recheck(task.task_id)
    assert (await client.get(task.task_id)).verification.label == "verified"


async def test_a_recheck_is_refused_where_there_is_nothing_to_judge(client, folder):
    with pytest.raises(WrongState, match="has had no check"):
        await client.checks.recheck((await client.run("cat", "text")).task_id)
    (folder / "outside/service").write_text("true")
    task = await client.run("outside@a", "touch first")
    await client.run("outside@a", "touch second")
    with pytest.raises(WrongState, match="no longer as"):
        await client.checks.recheck(task.task_id)
    assert (await client.get(task.task_id)).verification.label == "verified"
