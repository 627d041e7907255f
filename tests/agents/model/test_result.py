"""Only an agent that says so has completed its task."""

import pytest

from covey_node.agents.results import ASK_FOR_RESULT
from tests.agents.model.rig import DONE, OVERFLOW
from tests.scripted_model import Error, Reply, call

pytestmark = pytest.mark.usefixtures("scripted_reminder")


async def test_an_agent_that_gave_its_result_is_not_asked_again(rig):
    task = await rig.run(DONE, "Never asked for.")
    assert (task.outcome, len(rig.requests)) == ("completed", 1)


@pytest.mark.parametrize(("second", "outcome"), [("RESULT: failed", "failed"), (DONE, "completed"), ("Hm.", "partial")])
async def test_an_agent_that_gave_none_is_asked_once_more_and_may_still_use_its_tools(rig, second, outcome):
    task = await rig.run("I will now run the tests.", call("list_peers"), second, DONE)
    assert (task.outcome, task.usage.model_calls, task.usage.tool_calls) == (outcome, 3, 1)
    assert rig.requests[-1].prompts == [rig.mark, ASK_FOR_RESULT]
    assert task.report == f"I will now run the tests.\n\n{second}"


async def test_an_answer_that_took_the_last_of_the_budget_is_kept_as_partial(rig):
    task = await rig.run("Most of it.", DONE, max_calls=1)
    assert (task.outcome, task.report, len(rig.requests)) == ("partial", "Most of it.", 1)
    assert "no budget was left" in task.notices[0]


@pytest.mark.parametrize(
    ("second", "code"), [(Error(400), "model_error"), (Reply("RESULT: completed", truncated=True), "output_limit")]
)
async def test_a_second_answer_that_fails_or_is_cut_off_fails_the_task(rig, second, code):
    task = await rig.run("Looking.", second)
    assert (task.state, task.reason_code) == ("failed", code)


async def test_the_question_outlasts_a_compaction_a_broken_stream_and_an_open_code_fence(rig):
    task = await rig.run("See:\n```\nx", OVERFLOW, Reply("RESULT: completed", breaks="drop"), "RESULT: blocked")
    assert task.outcome == "blocked"
    assert rig.requests[-1].prompts[-1].endswith(ASK_FOR_RESULT)
