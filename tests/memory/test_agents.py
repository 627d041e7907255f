"""Standing notes and the closing turn, as an `acp` worker meets them."""

from tests.agents.acp.scripts import agent, do
from tests.cluster import until


async def test_an_acp_agent_is_told_once_of_changed_notes_and_its_closing_turn_asks_no_one(cluster):
    node = cluster.node(workers={"rook": agent(persistent=True, permissions="ask")})
    # The agent runs its last script again on a prompt that has none.
    script = do("last = session['prompts'][-1]; await say(last); last.endswith('>') or await say(await ask('write'))")
    async with node.client() as owner:

        async def closed():
            return [task for task in (await owner.list_tasks()).tasks if task.kind == "closing" and task.ended_at]

        await owner.run("rook", script)
        await owner.memory.revise_notes("Answer briefly.", worker="rook")
        await owner.configure({"workers.rook.closing_turn": True})
        assert "Answer briefly." in (await owner.run("rook", script)).report
        closing = await owner.get((await until(owner, closed))[0].task_id)
        assert "closing turn" in closing.report and "Answer briefly." not in closing.report
        assert closing.report.endswith("reject_once") and "asks no one" in closing.notices[0]
