import os

import pytest

from tests.cluster import ROOT
from tests.orders.kit import HOLD, held, new_worker, order, run, step
from tests.scripted_model import Error, ScriptedModel, call

COUNT = "echo x >> n.txt; echo counted"


@pytest.fixture(scope="module")
def server(mesh):
    with ScriptedModel() as server, mesh[0].blocking() as owner:
        owner.configure({"models.main": {"base_url": server.url, "model": "m", "retries": 0, "context_tokens": 9000}})
        yield server


@pytest.fixture
async def agent(covey, server, workspace):
    server.requests.clear()
    return await new_worker(covey, workspace, runner="model", command=[])


@pytest.mark.parametrize(
    ("answers", "by"),
    [
        ([call("run_step_command"), call("run_step_command"), "Done."], "worker"),
        ([call("run_command", command=COUNT), "Done."], "worker"),
        (["I have run it.\nRESULT: blocked"], "node"),
        ([Error(400)], "node"),
    ],
)
async def test_execute_runs_exactly_once_whatever_the_model_does(covey, server, agent, workspace, answers, by):
    server.script(*answers)
    ended = await run(covey, order(step(COUNT, check="test -s n.txt"), outputs=["n.txt"]), agent)
    assert (workspace / "outputs/n.txt").read_text() == "x\n"
    assert (ended.status, ended.history[0].status, ended.history[0].executed_by) == ("done", "passed", by)
    assert all("status 0.\ncounted" in result for result in server.requests[-1].tool_results)
    assert (await covey.get(ended.task_id)).outcome == "completed"


async def test_each_step_is_a_turn_in_one_session_and_spending_shows_live(covey, server, agent):
    server.script("I cannot.\nRESULT: failed", call("run_step_command"))
    steps = step(prompt="Think.", on_failure="continue"), step(HOLD, prompt="Rest.", note="Quietly.")
    running = await held(covey, (await covey.orders.add(order(*steps), agent)).id, 2)
    first, second = server.requests
    assert "run_step_command" not in first.tools and "wait_for_tasks" not in second.tools
    assert "Think." in second.prompts[0]
    assert all(part in second.prompts[1] for part in ("Get it done.", "Rest.", "Quietly.", HOLD))
    usage = running.usage
    assert (usage.input_tokens, usage.context_tokens, usage.model_calls, usage.tool_calls) == (200, 110, 2, 1)
    await covey.orders.stop(running.id)
    ended = await covey.orders.wait(running.id)
    assert [each.reason for each in ended.history] == ["the worker reported failed", "the run was stopped", ""]


async def test_commands_only_asks_no_model(covey, server, agent):
    assert (await run(covey, order(), agent, commands_only=True)).status == "done" and not server.requests


@pytest.mark.system
@pytest.mark.timeout(600)
@pytest.mark.skipif("COVEY_TEST_MODEL_URL" not in os.environ, reason="COVEY_TEST_MODEL_URL is not set")
async def test_the_example_holds_on_a_real_model(cluster):
    model = {"base_url": os.environ["COVEY_TEST_MODEL_URL"], "model": os.environ.get("COVEY_TEST_MODEL", "smol")}
    worker = {"runner": "model", "tools": ["run_step_command"], "max_calls": 3, "sandbox": "off"}
    node = cluster.node(models={"real": model | {"max_output_tokens": 60}}, workers={"agent": worker})
    async with node.client() as covey:
        ended = await run(covey, (ROOT / "examples/Task.md").read_text(), "agent")
    assert ended.status == "done" and ended.usage.model_calls >= 3
