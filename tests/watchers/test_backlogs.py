import pytest

from tests.clock import HOUR
from tests.cluster import until, until_task
from tests.tasks.test_dependencies import plan
from tests.watchers.bench import ACTOR
from tests.worktrees.repos import Repo

ONE_AT_A_TIME = {"workers": {"w": ACTOR | {"concurrency": 1}, "lead": ACTOR}}


async def queue(bench, *task_ids, **options):
    for task_id in task_ids:
        await bench.covey.send("w", "hold", task_id=task_id, **options)


async def test_a_task_that_waits_its_turn_is_overdue_only_once_its_queue_stands_still(bench):
    covey = await bench.start(**ONE_AT_A_TIME)
    await queue(bench, "a", "b", "c", "d")
    await queue(bench, "urgent", due="2h")
    for done, following in ("ab", "bc"):
        await bench.advance(1.5 * HOUR)
        await bench.answer(done)
        await until_task(covey, following, "running")
    await bench.advance(1.9 * HOUR)
    assert await bench.told() == ["Task urgent is overdue"]
    await bench.advance(0.2 * HOUR)
    assert await bench.told() == [f"Task {name} is overdue" for name in ("urgent", "c", "d")]


async def test_a_task_that_waits_for_a_role_is_overdue_only_once_its_workers_stand_still(bench):
    covey = await bench.start(workers={"w": ACTOR | {"concurrency": 1, "role": "coder"}, "lead": ACTOR})
    for task_id in "abc":
        await covey.send("coder", "hold", task_id=task_id)
    await bench.advance(1.5 * HOUR)
    await bench.answer("a")
    await until_task(covey, "b", "running")
    await bench.advance(1.9 * HOUR)
    assert await bench.told() == []
    await bench.advance(0.2 * HOUR)
    assert await bench.told() == ["Task b is overdue", "Task c is overdue"]


async def test_a_task_is_in_time_while_its_candidates_wait_in_a_moving_queue(bench, tmp_path):
    covey = await bench.start(**ONE_AT_A_TIME)
    await queue(bench, "a", "b")
    await queue(bench, "best", best_of=2, repository=Repo(tmp_path / "repo").path)
    await until_task(covey, "best", lambda task: task.candidates)
    await bench.advance(1.5 * HOUR)
    await bench.answer("a")
    await until_task(covey, "b", "running")
    await bench.advance(1.9 * HOUR)
    assert await bench.told() == []
    await bench.advance(0.2 * HOUR)
    assert await bench.told() == ["Task b is overdue", "Task best is overdue"]


async def test_a_task_of_a_paused_worker_is_overdue_though_that_has_just_worked(bench):
    covey = await bench.start(**ONE_AT_A_TIME)
    await queue(bench, "a", "b")
    await bench.advance(HOUR)
    await covey.pause_worker("w")
    await bench.answer("a")
    await bench.advance(HOUR)
    assert await bench.told() == ["Task b is overdue"]


async def test_a_child_that_waits_for_a_slot_is_in_time_while_its_siblings_are(bench):
    covey = await bench.start(delegation={"max_running_children": 1})
    await bench.hold("parent", "lead", due="100h")
    for name in "abc":
        await bench.inside("parent", lambda turn, name=name: turn.send("w", "hold", task_id=name))
    await bench.advance(1.5 * HOUR)
    await bench.answer("a")
    await until_task(covey, "b", "running")
    await bench.advance(1.5 * HOUR)
    assert [await bench.state(name) for name in "bc"] == ["open", "open"]
    await bench.advance(HOUR)
    assert "open" not in [await bench.state(name) for name in "bc"]


async def endings_told(bench, count):
    async def enough():
        found = [each for each in (await bench.covey.watchers.notifications()).notifications if each.plan_id]
        return len(found) >= count and found

    return await until(bench.covey, enough)


async def titles(bench, count):
    return [each.title for each in await endings_told(bench, count)]


def tasks(**prompts):
    return {name: {"worker": "w", "prompt": prompt} for name, prompt in prompts.items()}


async def test_a_plans_ending_is_told_once_and_again_after_a_retry(bench):
    covey = await bench.start()
    doomed = {f"t{n}": {"worker": "w", "prompt": "x", "after": ["bad"]} for n in range(20)}
    await covey.send_plan(sent := plan(**tasks(good="fine", bad="fail"), **doomed))
    (told,) = await endings_told(bench, 1)
    total, first, *_, last = told.text.splitlines()
    assert (total, last, told.action) == ("1 of 22 tasks completed, 21 failed", "and 10 more", "covey plan show p")
    assert first == "bad: failed, 1 turn. Next: covey task retry bad"
    await covey.send_plan(sent)
    await bench.restart()
    assert (await titles(bench, 1), await bench.told()) == (["Plan p has ended unfinished"], ["Task bad failed"])
    await bench.covey.retry("bad")
    again, _ = await endings_told(bench, 2)
    assert "bad: failed, 2 turns, 2 attempts" in again.text


@pytest.mark.parametrize("stops_first", [True, False])
async def test_an_ending_is_told_once_whether_the_node_stops_before_or_after_telling_it(bench, stops_first):
    covey = await bench.start()
    if stops_first:
        await bench.core.plan_endings.stop()
    await covey.send_plan(plan(**tasks(only="fine")))
    await covey.plans.wait("p")
    if not stops_first:
        await endings_told(bench, 1)
    await bench.restart()
    await bench.covey.send_plan(plan("q", **tasks(other="fine")))
    assert await titles(bench, 2) == ["Plan q has completed", "Plan p has completed"]


async def test_the_user_is_not_told_of_a_workers_own_plan(bench):
    covey = await bench.start()
    await bench.hold("parent", "lead")
    await bench.inside("parent", lambda turn: turn.send_plan(plan(**tasks(inner="fine"))))
    await covey.plans.wait("p")
    await covey.send_plan(plan("q", **tasks(other="fine")))
    assert await titles(bench, 1) == ["Plan q has completed"]
