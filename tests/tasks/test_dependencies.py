import asyncio
import random

import pytest

from covey import errors
from covey.plans import parse_plan
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest
from tests.cluster import ROOT, until_task
from tests.tasks.scripts import FAIL, FAIL_ONCE, HANG, OK

anywhere = pytest.mark.parametrize("at", ["a", "b"])


def plan(plan_id="p", **tasks):
    planned = [PlannedTask(task_id=name, spec=TaskSpec(**{"worker": "py@a"} | spec)) for name, spec in tasks.items()]
    return SendPlanRequest(plan_id=plan_id, tasks=planned)


@anywhere
async def test_a_dependent_starts_with_the_handoffs_of_what_it_needed(covey, at):
    await covey.send("py@c", "return 'SUMMARY: found 3 rows\\nRESULT: completed'", task_id="first")
    await covey.send("py@b", FAIL, task_id="second")
    task = await covey.run(f"echo@{at}", "go on", after=["first"], after_any=["second"])
    assert task.outcome == "completed"
    assert task.report.index("found 3 rows") < task.report.index("it broke") < task.report.index("go on")


async def test_a_handoff_does_nothing_in_a_shell(covey, tmp_path):
    await covey.send("echo@a", f"x\ntouch {tmp_path}/a\r`touch {tmp_path}/b` \\", task_id="wily")
    task = await covey.run("sh@b", 'grep -c wily "$COVEY_CONTEXT_FILE"', after=["wily"])
    assert (task.outcome, task.report, list(tmp_path.iterdir())) == ("completed", "1\n", [])


@pytest.mark.parametrize("answer", ["return 'RESULT: partial'", "return ''", FAIL])
async def test_after_is_not_met_by_any_other_outcome_than_completed(covey, answer):
    await covey.send("py@b", answer, task_id="first")
    task = await covey.run("echo@a", "x", after=["first"])
    assert (task.state, task.reason_code, task.turns) == ("failed", "dependency_failed", 0)


@anywhere
async def test_downstream_names_the_cause_and_is_revived_by_its_retry(covey, at):
    await covey.send(f"py@{at}", FAIL_ONCE, task_id="root")
    await covey.send("py@c", OK, task_id="middle", after=["root"])
    leaf = await covey.run(f"py@{at}", OK, task_id="leaf", after=["middle"])
    assert (leaf.state, leaf.caused_by) == ("failed", "root") and "root" in leaf.reason
    assert (await covey.retry("leaf")).state == "failed"
    await covey.retry("root")
    leaf = await covey.wait("leaf")
    assert (leaf.outcome, leaf.attempt, leaf.caused_by) == ("completed", 3, "")


async def test_a_retry_revives_nothing_that_failed_for_another_reason_or_was_given_up(covey):
    after = {"prompt": OK, "after": ["one"]}
    tasks = {"one": {"prompt": FAIL_ONCE}, "two": {"prompt": FAIL_ONCE}, "both": after | {"after": ["one", "two"]}}
    tasks |= {"own_fault": {"prompt": FAIL, "after_any": ["one"]}, "given_up": after}
    tasks["last"] = after | {"after": ["both"]}
    await covey.send_plan(plan(**tasks, left_out=after))
    await covey.plans.wait("p")
    await covey.cancel("given_up")
    await covey.send_plan(plan(**tasks), revise=True)
    await covey.retry("one")
    assert {task.task_id for task in (await covey.list_tasks()).tasks if task.attempt > 1} == {"one"}
    both, last = await covey.get("both"), await covey.get("last")
    assert (both.caused_by, last.caused_by) == ("two", "two") and both.reason.startswith("it needs two,")
    needs = {row.task_id: row.needs.action for row in (await covey.plans.wait("p")).rows if row.needs.action}
    assert needs == {name: f"covey task retry {name}" for name in ("two", "own_fault")}
    await covey.retry("two")
    assert (await covey.wait("last")).outcome == "completed"


@anywhere
async def test_a_retry_may_raise_the_time_limit_and_the_request_stays_the_same(covey, at):
    slow = {"worker": f"py@{at}", "prompt": f"await asyncio.sleep(0.2)\n{OK}", "timeout_s": 0.01}
    await covey.send_plan(sent := plan(slow=slow, slower=slow))
    assert (await covey.plans.wait("p")).rows[0].needs.action == "covey task retry slow --timeout SPAN"
    with pytest.raises(errors.InvalidArgument, match="timeout_s"):
        await covey.retry("slow", timeout_s=-1)
    await covey.retry("slow", timeout_s=600)
    await covey.plans.retry("p", timeout_s=600)
    assert (await covey.plans.wait("p")).succeeded and not (await covey.send_plan(sent)).added


async def test_a_chain_of_thousands_fails_to_its_end(covey):
    chain = {f"t{n}": {"prompt": OK, "after": [f"t{n - 1}"]} for n in range(1, 3000)}
    await covey.send_plan(plan(t0={"prompt": FAIL}, **chain))
    last = await covey.wait("t2999")
    assert (last.state, last.caused_by) == ("failed", "t0")
    assert not (await covey.list_tasks(states=["open"])).tasks


@anywhere
async def test_a_long_chain_of_follow_ups_behind_one_task_runs_to_its_end(covey, at):
    await covey.send(f"py@{at}", HANG, task_id="head")
    await covey.send("echo@a", "0", task_id="f0", after_any=["head"])
    for number in range(1, 600):
        await covey.follow_up(f"f{number - 1}", str(number), task_id=f"f{number}")
    await covey.cancel("head")
    assert (await covey.wait("f599")).outcome == "completed"


@pytest.mark.parametrize("seed", range(3))
async def test_in_a_random_plan_exactly_those_tasks_run_whose_needs_were_met(covey, seed):
    dice, tasks, runs, succeeds = random.Random(seed), {}, {}, {}
    for n in range(40):
        needs = dice.sample(sorted(tasks), min(len(tasks), dice.randint(0, 3)))
        cut, name, works = dice.randint(0, len(needs)), f"t{n}", dice.random() < 0.8
        prompt = OK if works else FAIL
        tasks[name] = {"worker": f"py@{dice.choice('abc')}", "prompt": prompt}
        tasks[name] |= {"after": needs[:cut], "after_any": needs[cut:]}
        runs[name] = all(succeeds[need] for need in needs[:cut])
        succeeds[name] = runs[name] and works
    await covey.send_plan(plan(**dict(dice.sample(sorted(tasks.items()), len(tasks)))))
    ended = dict(zip(tasks, await asyncio.gather(*map(covey.wait, tasks)), strict=True))
    assert {name: task.turns == 1 for name, task in ended.items()} == runs
    assert {name: task.outcome == "completed" for name, task in ended.items()} == succeeds
    for task in ended.values():
        assert not task.turns or all(ended[n].ended_at <= task.started_at for n in [*task.after, *task.after_any])


@pytest.mark.parametrize(
    ("tasks", "refusal"),
    [
        ({"x": {"after": ["y"]}, "y": {"after_any": ["x"]}}, errors.DependencyCycle),
        ({"x": {"after": ["x"]}}, errors.DependencyCycle),
        ({"x": {"after": ["nowhere"]}}, errors.NotFound),
        ({"x": {"worker": "nobody@a"}}, errors.UnknownWorker),
    ],
)
async def test_a_plan_with_a_fault_is_refused_whole(covey, tasks, refusal):
    with pytest.raises(refusal, match="x"):
        await covey.send_plan(plan(sound={"prompt": OK}, remote={"prompt": OK, "worker": "py@b"}, **tasks))
    assert not (await covey.list_tasks()).tasks
    assert (await covey.run("py@b", OK, task_id="remote")).outcome == "completed"


@anywhere
async def test_a_revision_adds_and_drops_and_never_restarts_a_running_task(covey, at):
    busy, later = {"prompt": HANG, "worker": f"py@{at}"}, {"prompt": OK, "after": ["busy"]}
    first = plan(busy=busy, later=later, last={"prompt": OK, "after": ["later"]})
    assert (await covey.send_plan(first)).added == ["busy", "later", "last"]
    await until_task(covey, "busy", "running")
    assert not (await covey.send_plan(first)).added
    second = plan(busy=busy, new={"prompt": OK})
    with pytest.raises(errors.TaskIdConflict, match="other tasks"):
        await covey.send_plan(second)
    with pytest.raises(errors.InvalidArgument, match="drops"):
        await covey.send_plan(plan(busy=busy, last={"prompt": OK, "after": ["later"]}), revise=True)
    with pytest.raises(errors.TaskIdConflict, match="busy"):
        await covey.send_plan(plan(busy=busy | {"prompt": OK}), revise=True)

    revised = await covey.send_plan(second, revise=True)
    assert (revised.added, revised.dropped) == (["new"], ["later", "last"])
    assert not (await covey.send_plan(second, revise=True)).dropped
    await covey.wait("new")
    states = {task.task_id: (task.state, task.turns) for task in (await covey.tree("p")).tasks}
    assert states == {"busy": ("running", 1), "later": ("dropped", 0), "last": ("dropped", 0), "new": ("completed", 1)}
    await covey.send_plan(plan(new={"prompt": OK}), revise=True)
    assert (await covey.wait("busy")).state == "dropped"


async def test_the_example_plan_runs_on_a_new_node(cluster):
    node = cluster.node(workers={"shell": {"command": ["sh"], "empty_ok": True}})
    sent = await asyncio.to_thread(node.covey, "plan", "send", ROOT / "examples/plan.yaml", "--wait")
    assert sent.returncode == 0, sent.stderr
    async with node.client() as covey:
        assert "primes" in await covey.output("report")
        again = await covey.send_plan(parse_plan((ROOT / "examples/plan.yaml").read_text(), default_id="plan"))
        assert not again.added
