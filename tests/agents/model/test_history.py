import asyncio
import contextlib
import os
import sqlite3

import pytest

from covey_node.agents.results import ASK_FOR_RESULT
from tests.scripted_model import Reply, call


async def _stuck_in_second_call(rig, workspace, **options):
    """Returns once the first call has ended and the second has acted. The third has not begun."""
    os.mkfifo(pipe := workspace / f"{rig.mark}.pipe")
    commands = ["echo one", f"echo ran >> {rig.mark}; echo > {pipe}; sleep 600", f"echo third >> {rig.mark}"]
    sent = await rig.send(Reply(calls=[("run_command", {"command": each}) for each in commands]), **options)
    reader = await asyncio.create_subprocess_exec("cat", pipe)
    await reader.wait()
    return sent


def _assert_told_truly_and_not_repeated(rig, workspace):
    done, begun, unbegun = rig.results
    assert (done, begun.split(":")[0], unbegun.split(":")[0]) == ("exit status 0\none\n", "interrupted", "cancelled")
    assert (workspace / rig.mark).read_text() == "ran\n"


@pytest.mark.parametrize("model", ["main", "gpt", "claude"])
async def test_a_cancel_leaves_each_call_answered(rig, workspace, model):
    sent = await _stuck_in_second_call(rig, workspace, model=model)
    await rig.client.cancel(sent.task_id)
    assert (await rig.client.wait(sent.task_id)).state == "cancelled"
    rig.server.script("Done.", when=rig.mark)
    await rig.client.retry(sent.task_id)
    assert (await rig.client.wait(sent.task_id)).outcome == "completed"
    _assert_told_truly_and_not_repeated(rig, workspace)
    assert "ended before I had answered" in rig.requests[-1].text


async def test_a_crash_leaves_each_call_answered(rig, node, workspace):
    sent = await _stuck_in_second_call(rig, workspace)
    await node.restart()
    async with node.client() as rig.client:
        task = await rig.client.get(sent.task_id)
        assert (task.state, task.usage.tool_calls, len(rig.requests)) == ("interrupted", 2, 1)
        assert (await rig.follow_up(task, "Done.")).outcome == "completed"
    _assert_told_truly_and_not_repeated(rig, workspace)


async def test_a_persistent_worker_remembers_each_user_apart(rig, node):
    await rig.run("Noted.", worker="keeper", prompt="my secret")
    await rig.run("Yes.", worker="keeper", prompt="still there?")
    assert rig.requests[-1].prompts[-3:] == [f"{rig.mark} my secret", ASK_FOR_RESULT, f"{rig.mark} still there?"]
    async with node.client(await rig.client.add_user("ann")) as rig.client:
        await rig.run("Hello.", worker="keeper")
    assert rig.requests[-1].prompts == [rig.mark]

    async with node.client() as owner:
        await owner.remove_user("ann")
        namesake = await owner.add_user("ann")
    async with node.client(namesake) as rig.client:
        await rig.run("Hello.", worker="keeper", prompt="a newcomer")
    assert rig.requests[-1].prompts == [f"{rig.mark} a newcomer"]


async def test_two_follow_ups_at_once_lose_nothing(rig):
    task = await rig.run("Done.")
    rig.server.script(call("fly"), "Done.", call("fly"), "Done.", when=rig.mark)
    sent = await asyncio.gather(*(rig.client.follow_up(task.task_id, word) for word in ("left", "right")))
    assert [(await rig.client.wait(each.task_id)).outcome for each in sent] == ["completed"] * 2
    await rig.follow_up(task, "Done.")
    assert {"left", "right"} < set(rig.requests[-1].prompts) and len(rig.results) == 2


async def test_pruning_takes_a_finite_history_and_leaves_a_persistent_one(rig, node):
    await rig.run("Done.")
    await rig.run("Done.", worker="keeper")

    def workers():
        with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
            query = "SELECT DISTINCT worker FROM model_messages WHERE instr(message, CAST(? AS BLOB))"
            return {worker for (worker,) in db.execute(query, [rig.mark])}

    assert workers() == {"agent", "keeper"}
    async with rig.settings({"tasks.keep_days": 1e-9}):
        # Any write is committed after the pruning that the change has queued.
        while "agent" in workers():
            await rig.client.run("keeper", "another", model="none")
    assert workers() == {"keeper"}
