import asyncio

import pytest

from covey_node.agents.roles import DELEGATING, ROLES, allows, standing_text
from covey_node.home import Home
from covey_node.orders import step_turns
from covey_node.workers.folders import Folders
from covey_node.workers.settings import WorkerSettings
from covey_node.workers.tool_names import TOOL_NAMES
from covey_node.workers.turn import TurnFailed
from tests.agents.model.rig import agent
from tests.scripted_model import call


@pytest.mark.parametrize(
    ("role", "writes", "runs"),
    [
        ("planner", False, False),
        ("researcher", False, True),
        ("architect", True, False),
        ("coder", True, True),
        ("reviewer", False, True),
        ("tester", True, True),
        ("executor", False, True),
        ("security_guard", False, False),
    ],
)
def test_each_role_has_instructions_and_fitting_tools(role, writes, runs):
    settings = WorkerSettings(runner="model", role=role)
    given = [allows(settings, tool) for tool in ("read_file", "delegate", "write_file", "edit_file", "run_command")]
    assert given == [True, True, writes, writes, runs]
    assert role.replace("_", " ") in standing_text(settings, None)


async def test_a_worker_is_offered_and_can_call_only_its_own_tools(rig, workspace):
    workers = {
        "reviewer": {"role": "reviewer"},
        "listed": {"role": "planner", "tools": ["run_command", "delegate"]},
        "boss": {"orchestrator": True},
    }
    async with rig.settings({f"workers.{n}": agent(workspace=str(workspace), **more) for n, more in workers.items()}):
        for name in workers:
            await rig.run(call("write_file", path=rig.mark, content=""), "Done.", worker=name)
            assert rig.results[0].startswith("error: you have no tool named write_file")
    reviewer, listed, boss = rig.requests[::2]
    assert reviewer.instructions.startswith(ROLES["reviewer"].instructions)
    assert {"read_file", "delegate"} < set(reviewer.tools) and "write_file" not in reviewer.tools
    assert (set(listed.tools), set(boss.tools)) == ({"run_command", "delegate"}, DELEGATING)
    assert not (workspace / rig.mark).exists()


async def test_a_tools_list_may_name_exactly_the_tools_that_exist(rig):
    async with rig.settings({"workers.every": agent(tools=list(TOOL_NAMES)), "workers.usual": agent()}):
        for name in ("every", "usual"):
            await rig.run("Done.", worker=name)
    every, usual = rig.requests
    assert set(every.tools) == set(usual.tools) == set(TOOL_NAMES) - {step_turns.TOOL}


@pytest.mark.parametrize("role", ["Reviewer", "reviewer.", "reviewer ", "\uff52eviewer"])
def test_a_role_that_only_looks_like_a_known_one_is_refused(role):
    with pytest.raises(ValueError, match="one word of a-z"):
        WorkerSettings(runner="model", role=role)


@pytest.mark.parametrize(("name", "hint"), [("read-fle", "did you mean read_file"), ("Bash", "there are: read_file")])
def test_a_misspelt_tool_is_refused_with_the_likely_name(name, hint):
    with pytest.raises(ValueError, match=f"'{name}' is not a tool; {hint}"):
        WorkerSettings(runner="model", tools=["recall", name])


async def test_a_closing_turn_gets_no_tool_for_the_workspace(rig):
    closing = asyncio.Event()
    loop = asyncio.get_running_loop()
    async with rig.settings({"workers.closer": agent(persistent=True, closing_turn=True)}):
        await rig.run("Done.", lambda _: loop.call_soon_threadsafe(closing.set) and "Nothing.", worker="closer")
        await closing.wait()
    work, last = rig.requests
    assert "run_command" in work.tools and "run_command" not in last.tools and "remember" in last.tools


async def test_a_prompt_file_takes_the_place_of_the_roles_text_and_is_read_each_turn(rig, node):
    (file := node.home / "own.md").write_bytes("\ufeffSpeak\r\nlike a café owner.\r\n".encode())
    async with rig.settings({"workers.own": agent(role="coder", prompt_file="own.md")}):
        await rig.run("Done.", worker="own")
        file.unlink()
        failed = await rig.run(worker="own")
    (request,) = rig.requests
    assert request.instructions.startswith("Speak\nlike a café owner.\n\n") and "a coder" not in request.instructions
    assert failed.reason_code == "bad_prompt_file" and "own.md" in failed.reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [("é".encode("latin-1"), "not UTF-8"), ("a".encode("utf-16-le"), "not UTF-8"), (b"a" * 300_000, "256 KiB")],
    ids=["latin-1", "utf-16", "huge"],
)
def test_an_unfit_prompt_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "own.md").write_bytes(content)
    with pytest.raises(TurnFailed, match=cause):
        standing_text(WorkerSettings(runner="model", prompt_file="own.md"), Folders(Home(tmp_path)))
