import asyncio
import json
import logging

import pytest

from covey import errors
from covey.v1.tool_pb2 import CallToolRequest, ToolAnswer
from tests.checks.parts import acceptance, coder
from tests.clock import DAY, HOUR, START
from tests.cluster import until_task

PASSING = {"type": "test", "passed": 12, "failed": 0}


async def handoff_to_parent(bench):
    """What the parent is told when it is resumed for its child."""
    await bench.inside("parent", lambda covey: covey.wait("child"))
    bench.will_answer("parent")
    await until_task(bench.covey, "parent", lambda task: task.turns == 2)
    await bench.answer("parent")
    return bench.stage.prompts["parent"][1]


async def use_tool(covey, name, **arguments):
    return await covey.call("CallTool", CallToolRequest(name=name, arguments_json=json.dumps(arguments)), ToolAnswer)


async def test_waiting_moves_the_deadline_and_tells_the_parent_that_the_work_is_not_finished(bench):
    covey = await bench.start()
    await bench.delegate("hold", parent_stays=True)
    assert not (await bench.inside("child", lambda c: use_tool(c, "waiting", what="the\nreview", until="2d"))).error
    await bench.answer("child")
    watcher = await covey.watchers.get("child")
    assert (watcher.state, watcher.due_at, watcher.waiting.what) == ("open", START + 2 * DAY, "the review")
    handoff = await handoff_to_parent(bench)
    assert "the work is waiting, not finished. It waits for 'the review', until 2030-01-09T12:00:00Z" in handoff
    assert f"covey watcher done {watcher.id}" in handoff

    await bench.advance(2 * DAY - 1)
    assert await bench.state("child") == "open"
    await bench.advance(1)
    assert "the work was waiting for 'the review'" in await bench.stage.alerts.get()
    await covey.watchers.done(watcher.id)
    assert not (await covey.get("child")).origin_notices


@pytest.mark.parametrize(
    ("answer", "outcome"), [("RESULT: completed", "partial"), ("", "partial"), ("RESULT: blocked", "blocked")]
)
async def test_waiting_work_is_not_completed_and_the_dependents_that_never_ran_are_reported(bench, answer, outcome):
    covey = await bench.start()
    await bench.hold("t")
    await covey.send("w", "ok", task_id="next", after=["t"])
    await bench.inside("t", lambda covey: covey.watchers.waiting("CI", "1h"))
    task, dependent = await bench.answer("t", answer), await covey.wait("next")
    assert (task.outcome, task.reason_code, await bench.state("t")) == (outcome, "waiting", "open")
    assert (dependent.turns, dependent.reason_code) == (0, "dependency_failed")
    assert "the work waits for 'CI'" in dependent.reason
    assert await bench.told() == ["Task next failed"]


async def test_required_work_that_is_waiting_holds_its_parent_until_a_follow_up_completes(bench):
    covey = await bench.start()
    await bench.delegate("hold", parent_stays=True, required=True)
    await bench.inside("child", lambda covey: covey.watchers.waiting("CI", "1h"))
    await bench.answer("child")
    bench.will_answer("parent")
    await until_task(covey, "parent", lambda task: task.turns == 2)
    assert (await covey.get("child")).requirement.state != "satisfied"
    await bench.inside("parent", lambda covey: covey.follow_up("child", "CI is green", task_id="again"))
    assert "child is not finished (the work waits for 'CI')" in bench.stage.prompts["parent"][1]
    await covey.wait("again")
    assert (await covey.get("child")).requirement.state == "satisfied"
    assert (await covey.watchers.get("child")).closed_by == "follow_up"


async def test_draining_counts_the_watchers_that_are_not_done(bench):
    covey = await bench.start()
    for prompt in ("ok", "fail"):
        await covey.run("w", prompt)
    assert bench.core.draining.residents["watchers"](bench.core.store.reader) == 1


async def test_a_late_answer_that_is_waiting_opens_the_watcher_again(bench):
    covey = await bench.start()
    await bench.hold("t", due="1m")
    await bench.advance(HOUR)
    await bench.inside("t", lambda covey: covey.watchers.waiting("CI", "1h"))
    await bench.answer("t")
    assert (await bench.state("t"), list((await covey.status()).notifications)) == ("open", [])
    await bench.advance(HOUR)
    assert await bench.told() == ["Task t is overdue"] * 2


async def test_waiting_needs_a_turn_a_subject_and_a_time_to_come(bench):
    covey = await bench.start()
    with pytest.raises(errors.PermissionDenied):
        await covey.watchers.waiting("CI", "1h")
    await bench.hold("t")
    for what, until, said in [
        (" ", "1h", "`what` is missing"),
        ("x" * 401, "1h", "400 characters"),
        ("CI", "soon", "cannot be read"),
        ("CI", "", "cannot be read"),
        ("CI", "2020-01-01T00:00Z", "has passed"),
    ]:
        with pytest.raises(errors.CoveyError, match=said):
            await bench.inside("t", lambda covey, what=what, until=until: covey.watchers.waiting(what, until))
    await bench.answer("t")
    assert await bench.state("t") == "done"


async def test_an_alert_turn_is_told_that_waiting_moves_no_deadline(bench):
    covey = await bench.start()
    await bench.delegate("hold", due="1m")
    alert_id = f"alert-1-{(await covey.watchers.get('child')).id}"
    refused = asyncio.create_task(bench.inside(alert_id, lambda covey: covey.watchers.waiting("the child", "1h")))
    await bench.advance(60)
    with pytest.raises(errors.WrongState, match="no deadline has moved"):
        await refused


async def test_with_explicit_the_run_that_nobody_handed_over_is_told_and_only_its_signal_closes(bench):
    covey = await bench.start(watchers={"done_signal": "explicit"})
    await covey.run("w", "ok", task_id="silent")
    await bench.hold("t")
    watcher = await covey.watchers.get("t")
    assert not (await bench.inside("t", lambda covey: use_tool(covey, "watcher_done", id=watcher.id))).error
    assert f"The command is: covey watcher done {watcher.id}\n" in bench.stage.prompts["t"][0]
    assert (await covey.watchers.get("t")).closed_by == "signal"

    await bench.advance(2 * HOUR)
    assert await bench.told() == ["Task silent is overdue"]
    assert "no done signal has come" in (await covey.watchers.get("silent")).reason


async def test_each_attempt_is_told_only_of_its_own_watcher(bench):
    covey = await bench.start(watchers={"done_signal": "explicit"})
    await covey.run("w", "fail", task_id="t")
    await covey.retry("t")
    await covey.wait("t")
    second, first = (await covey.watchers.list()).watchers
    assert (second.id in bench.stage.prompts["t"][1], first.id in bench.stage.prompts["t"][1]) == (True, False)
    await covey.watchers.done(first.id)
    assert await bench.state("t") == "escalated"


async def test_under_a_rule_the_parent_is_told_which_watcher_what_proof_and_the_command(bench):
    covey = await bench.start(watchers={"evidence": {"deploy": {"accept": ["link"], "link_hosts": ["example.com"]}}})
    await bench.delegate("ok", parent_stays=True, type="deploy")
    handoff, watcher = await handoff_to_parent(bench), await covey.watchers.get("child")
    assert (watcher.state, watcher.done_signal) == ("open", "explicit")
    assert "http or https URL on example.com" in watcher.required
    assert watcher.required in handoff
    assert f"covey watcher done {watcher.id} --evidence URL" in handoff
    assert bench.stage.prompts["child"] == ["ok"]
    assert await bench.state("parent") == "done"


async def test_a_rule_is_chosen_by_type_and_failing_that_by_kind(bench):
    rules = {"build": {"accept": ["test"]}, "dispatch": {"accept": ["output"]}}
    covey = await bench.start(watchers={"evidence": rules})
    for task_type, required in (("build", "test ("), ("other", "output ("), ("", "output (")):
        task = await covey.run("w", "ok", type=task_type)
        assert (await covey.watchers.get(task.task_id)).required.startswith(required)


async def test_wrong_proof_is_refused_logged_and_changes_nothing_and_right_proof_is_kept(bench, caplog):
    covey = await bench.start(watchers={"evidence": {"build": {"accept": ["test"]}}})
    await covey.run("w", "ok", task_id="t", type="build")
    await covey.cancel("t")
    await covey.wait((await covey.follow_up("t", "really")).task_id)
    before = await covey.watchers.get("t")
    with pytest.raises(errors.EvidenceRefused, match="12 passed and 1 failed") as refusal:
        await covey.watchers.done("t", PASSING | {"failed": 1})
    assert (refusal.value.details["required"], before.state) == (before.required, "open")
    assert await covey.watchers.get("t") == before
    assert any(level == logging.WARNING and before.id in text for _, level, text in caplog.record_tuples)

    closed = await covey.watchers.done("t", PASSING)
    assert (closed.state, closed.evidence.type, closed.evidence.passed) == ("done", "test", 12)
    assert await covey.watchers.done("t", "anything, later") == closed == await covey.watchers.get("t")


async def test_verified_is_taken_only_for_work_that_the_nodes_own_check_accepted(bench):
    covey = await bench.start(
        workers={"coder": coder(), "free": coder("free")},
        task_acceptance=acceptance({"name": "unit", "roles": ["coder"], "command": ["test -e good"], "attempts": 1}),
        watchers={"evidence": {"fix": {"accept": ["verified"]}}},
    )
    for task_id, worker, script, label in [
        ("bad", "coder", "echo verified", "failed"),
        ("unchecked", "free", "touch good; echo verified", "unchecked"),
    ]:
        await covey.run(worker, script, task_id=task_id, type="fix")
        with pytest.raises(errors.EvidenceRefused, match=f"which is {label}"):
            await covey.watchers.done(task_id, {"type": "verified"})

    await covey.run("coder", "touch good", task_id="t", type="fix")
    assert await bench.state("t") == "open"
    assert (await covey.watchers.done("t", {"type": "verified"})).evidence.type == "verified"
