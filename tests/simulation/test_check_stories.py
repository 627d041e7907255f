"""One checked task and a fault at a chosen commit: what must come of it, and that each promise can fail."""

import asyncio

import pytest

from covey import ENDINGS
from covey.errors import WrongState
from covey_node.app import recovery
from covey_node.checks import labels
from covey_node.checks.judge import Judge
from covey_node.delegation.origin import Origin
from covey_node.tasks import attempts
from covey_node.tasks.stages import Stages
from tests.simulation.checked_work import Job
from tests.simulation.sabotage import sabotage

ID = "t0"
HERE, ON_A_PEER = Job("a", "a"), Job("a", "b")


def at_commit(seen, name, is_due, act):
    """Acts once, before anything comes of the commit that leaves the task so on that node."""

    def committed(committer):
        before(committer)
        if committer == name and not done.done() and (row := seen.stored(name).get(ID)) and is_due(row.task):
            done.set_result(act())

    before, done = seen.world.on_commit, asyncio.get_running_loop().create_future()
    seen.world.on_commit = committed
    return done


def is_being_checked(task):
    return any(check.ending == "running" for check in task.verification.checks)


def is_accepted(task):
    return task.verification.label == "verified"


def restore(seen, name):
    seen.forget(name)
    seen.world.restore(name, 1, database_alone=False)


def copy_and_restore(seen, name):
    seen.world.copy(name)
    restore(seen, name)


async def send(seen, job):
    await asyncio.sleep(1)
    await seen.send(ID, job)


async def ending(seen, *expected):
    task = await seen.until(ID, ENDINGS)
    assert (task.attempt, task.state, task.verification.label) == expected
    return task


async def origin_restored_with_its_verdict_unsent(seen):
    restored = at_commit(seen, "a", is_accepted, lambda: copy_and_restore(seen, "a"))
    await send(seen, ON_A_PEER)
    await restored
    await ending(seen, 1, "completed", "verified")


async def executor_restored_before_the_verdict(seen):
    at_commit(seen, "a", is_accepted, lambda: copy_and_restore(seen, "b"))
    await send(seen, ON_A_PEER)
    await seen.again("RetryTask", await ending(seen, 1, "interrupted", "evidence_unavailable"))
    await ending(seen, 2, "completed", "verified")


async def restored_while_its_check_waits(seen):
    at_commit(seen, "a", lambda task: task.state == "checking", lambda: copy_and_restore(seen, "a"))
    await send(seen, HERE)
    await ending(seen, 1, "interrupted", "evidence_unavailable")


async def crash_in_a_turn(seen):
    at_commit(seen, "a", lambda task: task.report, lambda: seen.world.crash("a", 1))
    await send(seen, HERE)
    await ending(seen, 1, "interrupted", "unchecked")


async def crash_in_a_check(seen):
    at_commit(seen, "a", is_being_checked, lambda: seen.world.crash("a", 1))
    await send(seen, HERE)
    await seen.again("RetryTask", await ending(seen, 1, "interrupted", "evidence_unavailable"))
    await ending(seen, 2, "completed", "verified")


async def stop_in_a_check(seen):
    checking = at_commit(seen, "a", is_being_checked, lambda: None)
    await send(seen, HERE)
    await checking
    await seen.world.stop("a", 1, grace_s=0.01)
    await ending(seen, 1, "completed", "verified")


async def cancel_in_a_check(seen):
    checking = at_commit(seen, "b", is_being_checked, lambda: None)
    await send(seen, Job("a", "b", worktree=False))
    await checking
    await seen.cancel(await seen.until(ID, {"checking"}))
    await ending(seen, 1, "cancelled", "cancelled")


async def recheck_that_the_executor_has_lost(seen):
    seen.world.copy("b")
    await send(seen, ON_A_PEER)
    task = await ending(seen, 1, "completed", "verified")
    restore(seen, "b")
    with pytest.raises(WrongState, match="b no longer has the answer"):
        await seen.again("RecheckTask", task)
    await ending(seen, 1, "completed", "verified")


async def executor_restored_during_a_recheck(seen):
    seen.world.copy("b")
    at_commit(seen, "a", lambda task: task.attempt == 2 and task.state == "checking", lambda: restore(seen, "b"))
    await send(seen, ON_A_PEER)
    await seen.again("RecheckTask", await ending(seen, 1, "completed", "verified"))
    await seen.again("RetryTask", await ending(seen, 2, "interrupted", "evidence_unavailable"))
    # That retry was to repeat the recheck. Only one after its refusal may run the prompt.
    await seen.again("RetryTask", await ending(seen, 3, "failed", "unchecked"))
    assert seen.starts.total() == 1
    await ending(seen, 4, "completed", "verified")


async def origin_restored_during_a_recheck(seen):
    at_commit(seen, "a", lambda task: task.state == "running", lambda: seen.world.copy("a"))
    restored = at_commit(seen, "a", lambda task: task.attempt == 2 and task.turns, lambda: restore(seen, "a"))
    await send(seen, Job("a", "b", "never mends"))
    await seen.again("RecheckTask", await ending(seen, 1, "failed", "failed"))
    await restored
    assert (await ending(seen, 2, "failed", "failed")).turns == 2


async def origin_restored_without_its_rejection(seen):
    at_commit(seen, "a", lambda task: task.state == "running", lambda: seen.world.copy("a"))
    await send(seen, Job("a", "b", "never mends"))
    await ending(seen, 1, "failed", "failed")
    restore(seen, "a")
    await seen.again("RecheckTask", await ending(seen, 1, "failed", "evidence_unavailable"))
    await ending(seen, 2, "failed", "failed")


async def executor_restored_with_its_report_unsent(seen):
    seen.words = [3000]
    at_commit(seen, "b", lambda task: task.report, lambda: copy_and_restore(seen, "b"))
    await send(seen, ON_A_PEER)
    assert (await ending(seen, 1, "interrupted", "unchecked")).report_chars >= 15_000


async def origin_restored_while_an_ending_waits_for_it(seen):
    seen.words = [3000]
    at_commit(seen, "a", lambda task: task.state == "running", lambda: seen.world.copy("a"))
    at_commit(seen, "b", is_accepted, lambda: restore(seen, "a"))
    await send(seen, Job("a", "b", worktree=False))
    assert (await ending(seen, 1, "completed", "verified")).report_chars >= 15_000


@pytest.mark.parametrize(
    "story",
    [
        origin_restored_with_its_verdict_unsent,
        executor_restored_before_the_verdict,
        restored_while_its_check_waits,
        crash_in_a_turn,
        crash_in_a_check,
        stop_in_a_check,
        cancel_in_a_check,
        recheck_that_the_executor_has_lost,
        executor_restored_during_a_recheck,
        origin_restored_during_a_recheck,
        origin_restored_without_its_rejection,
        executor_restored_with_its_report_unsent,
        origin_restored_while_an_ending_waits_for_it,
    ],
)
def test_a_checked_task_comes_through(checked, story):
    checked(0, story)


_CANCEL_JOB = "tx.after_commit(partial(self._jobs.cancel, row.seq))"
_START_AGAIN = "tx.after_commit(partial(self._start, stored.id, stage, row))"
_WITHDRAWN = "self._outbox.withdraw_assignment(tx, row.peer_key, row.seq)"
# By promise: a story, and the lines of the product to break.
_SABOTAGES = {
    "every task ends": (stop_in_a_check, (Stages, "_recover", _START_AGAIN, "pass")),
    "verified is completed": (executor_restored_before_the_verdict, (labels, "ending", "label in PASSING", "False")),
    "its own commit has passed": (
        stop_in_a_check,
        (Judge, "opened", "commit=task.worktree.commit", "commit=task.worktree.base"),
        (labels, "_label_of", "commit != decision.commit", "False"),
    ),
    "no check outlives its attempt": (cancel_in_a_check, (Stages, "_close_all_but", _CANCEL_JOB, "pass")),
    "nothing runs unasked": (crash_in_a_turn, (recovery, "recover", "Event.INTERRUPT", "Event.PUT_BACK")),
    "a cut-off check is repeated alone": (crash_in_a_check, (Stages, "repeat_alone", "cut_off or ", "")),
    "a recheck starts no turn": (origin_restored_during_a_recheck, (Origin, "_update", "if awaits_verdict", "if 0")),
    "a clean stop cuts no check off": (stop_in_a_check, (Stages, "_put_back", "self._open_ones(tx, row)", "()")),
    "both agree": (cancel_in_a_check, (Origin, "stop_asked", _WITHDRAWN, "True")),
    "every attempt is kept": (
        crash_in_a_check,
        (attempts, "keep", "_store(tx, row, record, ending_known=row.ended)", ""),
    ),
}


@pytest.mark.parametrize("promise", _SABOTAGES)
def test_each_promise_about_checks_can_fail(checked, monkeypatch, promise):
    story, *lines = _SABOTAGES[promise]
    for line in lines:
        sabotage(monkeypatch, *line)
    with pytest.raises(AssertionError, match=promise):
        checked(0, story)
