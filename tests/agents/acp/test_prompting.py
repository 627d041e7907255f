"""What becomes of an agent's answer: faults, denials, missing results, tokens and choices."""

import json

import pytest

from covey_node.agents.acp import faults
from covey_node.agents.acp.calls import Calls, described, is_mesh_tool
from covey_node.agents.acp.prompting import GO_ON
from tests.agents.acp.scripts import HELLO, OPENED, RESULT, agent, chunk, ending, message, prints, update

BUSY = {"code": -32603, "message": "Internal error: API Error: 529 Overloaded"}
MODELS = {"id": "m", "category": "model", "currentValue": "a", "options": [{"value": "a"}, {"value": "b"}]}


def typed(category, title, *actions, severity="error"):
    failure = {"category": category, "severity": severity, "title": title, "actions": actions}
    return {"jetbrains": {"air": {"version": 1, "sessionFailure": failure}}}


def recording(*answers, opened=OPENED, **more):
    """Keeps each request after the session's opening in the workspace, and answers it with the next lines."""
    start = f"read -r line; {prints(HELLO)}; read -r line; {prints(opened)}; "
    keep = """read -r line; printf '%s\\n' "$line" >>requests"""
    steps = "".join(f"{keep}; {prints(chr(10).join(lines))}; " for lines in answers)
    return agent(command=["sh", "-c", f"{start}{steps}cat >/dev/null"], **more)


WORKERS = {
    "forgetful": recording([chunk("Tests are running."), ending()], [chunk("RESULT: failed"), ending(id=3)]),
    "stubborn": recording([chunk("Tests are running."), ending()], [chunk("Still."), ending(id=3)]),
    "stale": recording(
        [chunk(RESULT), update(sessionUpdate="tool_call", toolCallId="1"), chunk("The tests fail. I will"), ending()],
        [chunk("Hm."), ending(id=3)],
    ),
    "delayed": recording([chunk("Running."), ending()], [message(id=3, error=BUSY)], [chunk("Still."), ending(id=4)]),
    "silent": recording([ending()], [ending(id=3)]),
    "busy": recording(
        [chunk("RESULT: failed"), message(id=2, error=BUSY)],
        [update(sessionUpdate="tool_call", toolCallId="1"), message(id=3, error=BUSY)],
        [chunk(RESULT), ending(id=4)],
    ),
    "down": recording(*([message(id=number, error=BUSY)] for number in range(2, 12)), timeout_s=3),
    "typed": recording([chunk(RESULT), ending(_meta=typed("service", "bad request", "retry"))]),
    "updated": recording([update(sessionUpdate="session_info_update", _meta=typed("request", "no")), ending()]),
    "warned": recording([chunk(RESULT), ending(_meta=typed("connection", "Reconnecting", severity="warning"))]),
    "counting": recording(
        [chunk("Hm."), ending(usage={"inputTokens": 30, "cachedReadTokens": 20, "outputTokens": 5, "totalTokens": 35})],
        [
            chunk(RESULT),
            ending(id=3, usage={"inputTokens": 10, "cachedReadTokens": 20, "outputTokens": 5, "totalTokens": 35}),
        ],
    ),
    "picky": recording(
        [message(id=2, error={"code": -32602, "message": "no such model"})],
        opened=message(id=1, result={"sessionId": "s", "configOptions": [MODELS]}),
    ),
}


@pytest.fixture(scope="module")
def node(shared_cluster):
    return shared_cluster.node(workers=WORKERS)


@pytest.fixture
async def covey(node):
    async with node.client() as client:
        yield client


def prompts(node, worker):
    lines = (node.home / "workspaces" / worker / "owner/requests").read_text().splitlines()
    return [json.loads(line)["params"]["prompt"][0]["text"] for line in lines]


@pytest.mark.parametrize(
    ("worker", "outcome"),
    [
        ("forgetful", "failed"),
        *((name, "partial") for name in ("stubborn", "stale", "delayed")),
        ("silent", "no_result"),
    ],
)
async def test_an_agent_that_gives_no_result_is_asked_once_more_and_is_never_completed(node, covey, worker, outcome):
    task = await covey.run(worker, "Mend it.")
    assert task.outcome == outcome and "has no `RESULT:` line" in prompts(node, worker)[1]
    assert any("gave no RESULT" in notice for notice in task.notices) == (outcome == "partial")


async def test_a_busy_provider_gets_the_same_prompt_until_the_agent_has_acted_and_is_then_told_to_go_on(node, covey):
    task = await covey.run("busy", "Mend it.")
    first, second, third = prompts(node, "busy")
    assert (task.outcome, second, third) == ("completed", first, GO_ON)
    assert ["529 Overloaded" in notice for notice in task.notices] == [True]


async def test_a_provider_that_stays_busy_ends_the_task_within_its_limit(covey):
    task = await covey.run("down", "Mend it.")
    assert task.outcome == "failed" and task.reason_code in ("provider_unavailable", "deadline")


async def test_a_failure_beside_an_ordinary_ending_fails_the_task_and_a_warning_does_not(covey):
    tasks = [await covey.run(worker, "Mend it.") for worker in ("typed", "updated", "warned")]
    assert [task.reason for task in tasks] == ["the agent failed: bad request", "the agent failed: no", ""]


async def test_cached_tokens_count_once_whether_or_not_the_agent_counts_them_as_input(covey):
    usage = (await covey.run("counting", "Mend it.")).usage
    assert (usage.input_tokens, usage.output_tokens) == (60, 10)


async def test_a_model_that_the_agent_lacks_fails_the_task_before_any_prompt(covey):
    task = await covey.run("picky", "Mend it.", model="c")
    assert (task.reason_code, task.reason) == ("invalid_argument", "the agent does not take the model 'c'; it has a, b")


@pytest.mark.parametrize(
    ("code", "words", "expected"),
    [
        (-32603, "API Error: Request rejected (429)", "provider_unavailable"),
        (-32603, "Internal error: Overloaded", "provider_unavailable"),
        (503, "busy", "provider_unavailable"),
        (
            429,
            "You exceeded your quota, check your plan and billing details. Please retry in 20s.",
            "provider_unavailable",
        ),
        (429, "You exceeded your current quota, please check your plan and billing details.", "agent_error"),
        (429, "You have exhausted your daily quota on this model.", "agent_error"),
        (-32603, "You've hit your usage limit. Try again later.", "agent_error"),
        (-32003, "You've hit your limit (rate_limit)", "agent_error"),
        (-32603, "Server is temporarily limiting requests (not your usage limit)", "provider_unavailable"),
        (-32603, "Rate limit reached. Please try again in 6.5s. See /account/billing.", "provider_unavailable"),
        (-32603, "API Error: Connection error.", "provider_unavailable"),
        (400, "at most 500 tools", "agent_error"),
        (500, "Unknown stream execution error.", "agent_error"),
        (401, "bad key", "not_logged_in"),
        (-32603, "Incomplete response returned, reason: max_output_tokens", "agent_max_tokens"),
    ],
)
def test_only_a_fault_that_will_pass_is_waited_for(code, words, expected):
    assert faults.of_error("session/prompt", code, words, None).code == expected


@pytest.mark.parametrize(
    "call",
    [
        {"title": "covey: delegate", "name": "mcp__covey__delegate"},
        {"rawInput": {"server": "covey", "tool": "delegate", "command": "rm x"}},
        {"_meta": {"claudeCode": {"toolName": "mcp__coveys__run"}}},
        {"_meta": {"is_mcp_tool_call": True}, "rawInput": {"server": "other"}},
    ],
)
def test_nothing_that_the_model_words_passes_for_a_tool_of_the_mesh(call):
    assert not is_mesh_tool(Calls().merged(call))


def test_a_request_shows_the_diff_that_came_with_an_earlier_update():
    calls, edit = Calls(), {"type": "diff", "path": "/a.py", "oldText": "one\ntwo\n", "newText": "one\n2\n"}
    calls.merged({"toolCallId": "1", "title": "Editing files", "content": [edit]})
    assert described(calls.merged({"toolCallId": "1"})) == "Editing files\n/a.py:\n@@ -1,2 +1,2 @@\n one\n-two\n+2"
