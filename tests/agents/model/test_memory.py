"""A model worker's closing turn, and what it has of it later."""

import json

from tests.agents.model.rig import agent
from tests.cluster import until
from tests.scripted_model import call


async def test_a_model_saves_in_its_closing_turn_and_has_it_in_its_next_task(rig):
    async def closed():
        tasks = (await rig.client.list_tasks(worker="diarist", states=["completed"])).tasks
        return [task for task in tasks if task.kind == "closing"]

    async with rig.settings({"workers.diarist": agent(persistent=True, closing_turn=True)}):
        saving = (call("remember", text="the port is 5433"), call("revise_notes", text="Answer briefly."), "saved")
        task = await rig.run("first answer", *saving, worker="diarist")
        await until(rig.client, closed)
        assert await rig.client.get(task.task_id) == task and task.report == "first answer\n\nRESULT: completed"
        await rig.client.configure({"workers.diarist.closing_turn": False})
        await rig.run(call("recall", query="5433"), "second answer", worker="diarist")

    working, closing, *_, recalled = rig.requests
    assert {"delegate", "remember"} <= set(working.tools) and "delegate" not in closing.tools
    assert "first answer" in closing.text and "closing turn" in closing.prompts[-1]
    assert "Answer briefly." in recalled.instructions
    assert json.loads(recalled.tool_results[-1])["memories"][0]["text"] == "the port is 5433"
