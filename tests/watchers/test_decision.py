import threading

import pytest

from tests.clock import DAY
from tests.cluster import until_task
from tests.scripted_model import Error, ScriptedModel


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


async def start(bench, model, mode, **more):
    judge = {"model": "small", "base_url": model.url, "retries": 0}
    return await bench.start(models={"judge": judge}, watchers={"decision": {"mode": mode, "model": "judge"}} | more)


async def decided(bench, model, answer, task_id="t", **options):
    model.script(answer, when="hold")
    await bench.hold(task_id, **options)
    return (await until_task(bench.covey, task_id, lambda task: task.watch_decision.verdict)).watch_decision


async def test_off_asks_nothing(bench, model):
    covey = await start(bench, model, "off")
    assert not (await covey.run("w", "a promise")).HasField("watch_decision")
    assert not model.asked("a promise")


async def test_shadow_records_the_decision_on_the_watcher_the_task_and_the_trace_and_keeps_the_watcher(bench, model):
    covey, traced = await start(bench, model, "shadow"), []
    bench.core.tracers.append(lambda tx, row, name, facts: traced.append((row.task.task_id, name, facts)))
    decision = await decided(bench, model, "0.05")
    assert (decision.verdict, decision.probability, decision.left_off) == ("skip", 0.05, False)
    assert (await covey.watchers.get("t")).decision == decision
    ((task_id, name, facts),) = traced
    assert (task_id, name, facts["covey.decision.probability"]) == ("t", "watch decision", 0.05)


async def test_active_leaves_the_watcher_off_only_below_the_threshold_and_never_in_doubt(bench, model):
    await start(bench, model, "active")
    answers = {"low": "0.19\n", "edge": "0.2", "prose": "0.1 or 0.9", "percent": "10%", "down": Error(500)}
    decisions = {name: await decided(bench, model, answer, name) for name, answer in answers.items()}
    assert [each.verdict for each in decisions.values()] == ["skip", "watch", "failed", "failed", "failed"]
    assert await bench.watched() == answers.keys() - {"low"}
    await bench.advance(DAY)
    assert len(await bench.told()) == 4


async def test_a_due_time_a_rule_or_a_later_promise_outweighs_the_model(bench, model):
    await start(bench, model, "active", evidence={"build": {"accept": ["test"]}})
    assert "due time" in (await decided(bench, model, "0", "due", due="1h")).reason
    assert "done signal" in (await decided(bench, model, "0", "rule", type="build")).reason
    assert (await decided(bench, model, "0", "promise")).left_off
    await bench.inside("promise", lambda covey: covey.watchers.waiting("CI", "1h"))
    await bench.answer("promise")
    assert await bench.watched() == {"due", "rule", "promise"}


async def test_the_question_never_delays_the_task(bench, model):
    covey, answering = await start(bench, model, "active"), threading.Event()
    model.script(lambda request: answering.wait(60) and "0.9", when="quick")
    assert not (await covey.run("w", "quick", task_id="t")).HasField("watch_decision")
    answering.set()
    await until_task(covey, "t", lambda task: task.watch_decision.verdict)
    watcher = await covey.watchers.get("t")
    assert (watcher.closed_by, watcher.decision.probability) == ("result", 0.9)


async def test_a_task_keeps_its_watcher_for_its_dependents_and_for_what_the_model_did_not_see(bench, model):
    covey, answering = await start(bench, model, "active"), threading.Event()
    model.script(lambda request: answering.wait(60) and "0", when="hold")
    model.script("0", when="xxxx")
    await bench.hold("first", "rook")
    await covey.send("w", "ok", after=["first"])
    await covey.send("rook", "x" * 8001, task_id="long")
    answering.set()
    for task_id, reason in (("first", "other tasks wait"), ("long", "only the start")):
        task = await until_task(covey, task_id, lambda task: task.watch_decision.verdict)
        assert (reason in task.watch_decision.reason, await bench.state(task_id)) == (True, "open")
