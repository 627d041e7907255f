"""What the users of a worker get of its owner's keys."""

import sys

import pytest

from covey.errors import PermissionDenied
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.agents.acp.scripts import HELLO, OPENED, RESULT, canned, chunk, ending
from tests.cluster import until
from tests.presets.site import put
from tests.scripted_model import ScriptedModel
from tests.upgrades.test_work_in_flight import released  # noqa: F401
from tests.worktrees.repos import Repo

KEY = "sk-the-real-key"
CALL = """
import json, os, urllib.request as u
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "heron"}]}).encode()
url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
print(u.urlopen(u.Request(url + "/chat/completions", body, {"Authorization": f"Bearer {key}"})).read(), os.environ)
print(open("setups").read())
"""


def logged_in(login, **more):
    """An agent of no known kind, so that its login stays inside."""
    command = canned(HELLO, OPENED, f"{chunk(RESULT)}\n{ending()}")["command"]
    return {"runner": "acp", "command": command, "login": {"login": str(login)}} | more


@pytest.fixture
def sandbox():
    if fault := bubblewrap_fault():
        pytest.skip(fault)


async def test_a_program_reaches_its_model_and_neither_it_nor_its_setup_holds_the_key(cluster, tmp_path):
    repo = Repo(tmp_path / "repository")
    worker = {"command": [sys.executable, "-c", CALL], "setup": "env >setups"}
    with ScriptedModel(default="a tern") as model:
        env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": model.url}
        node = cluster.node(workers={"caller": worker | {"pass_env": [*env]}}, env=env)
        async with node.client() as covey:
            # A task's own copy of a long report is cut short.
            report = await covey.output((await covey.run("caller", "Go.", **repo.worktree)).task_id)
    assert "a tern" in report and "\nCOVEY_ATTEMPT=" in report and KEY not in report
    assert model.asked("heron")[0].headers["authorization"] == f"Bearer {KEY}"


async def test_a_key_that_stays_inside_is_for_owners_until_a_user_is_listed(cluster, sandbox):
    node = cluster.node(env={"OPENAI_API_KEY": KEY})
    added = node.covey("worker", "add", "caller", "--pass-env=OPENAI_API_KEY", "--", "printenv", "OPENAI_API_KEY")
    async with node.client() as owner, node.client(await owner.add_user("guest")) as guest:
        with pytest.raises(PermissionDenied) as refusal:
            await guest.run("caller", "Go.")
        for said in (added.stdout, node.covey("doctor").stdout, refusal.value.message):
            assert "OPENAI_API_KEY" in said and """caller.users '["owner@*", "NAME"]'""" in " ".join(said.split())
        assert KEY in (await owner.run("caller", "Go.")).report
        await owner.configure({"workers.caller.users": ["owner@*", "guest"]})
        assert KEY in (await guest.run("caller", "Go.")).report


async def test_a_login_that_comes_after_a_turn_has_begun_is_not_lent_to_a_named_user(cluster, sandbox, tmp_path):
    repo = Repo(tmp_path / "repository")
    login = put(tmp_path / "shared", {"keep": ""}) / "login"
    worker = logged_in(login, setup=f"echo {KEY} >{login}", writable=[str(login.parent)])
    node = cluster.node(workers={"agent": worker})
    async with node.client() as owner, node.client(await owner.add_user("guest")) as guest:
        task = await guest.run("agent", "Go.", **repo.worktree)
        assert (task.reason_code, task.turns) == ("permission_denied", 1) and "real login (login)" in task.reason
        with pytest.raises(PermissionDenied):
            await guest.run("agent", "Go.")
        assert (await owner.run("agent", "Go.")).outcome == "completed"
        assert not [*node.home.glob("sessions/agent/*/*/login")]
        login.unlink()
        assert (await guest.run("agent", "Go.")).outcome == "completed"


async def test_the_owner_of_a_node_that_joins_may_use_it_also_from_the_first_release(
    cluster,
    sandbox,
    released,  # noqa: F811
    tmp_path,
):
    worker = logged_in(put(tmp_path, {"login": KEY}) / "login", role="coder")
    _, laptop = cluster.mesh(big={"workers": {"agent": worker}}, laptop={"env": {"PYTHONPATH": released}})
    async with laptop.client() as covey:

        async def is_offered():
            return any("owner@laptop" in worker.users for worker in await covey.workers())

        await until(covey, is_offered)
        assert (await covey.run("agent@big", "Go.")).outcome == "completed"


async def test_the_keys_that_the_first_release_left_in_sessions_go(cluster, tmp_path):
    node = cluster.node()
    node.kill()
    left = ("codex/auth.json", "codex/shell_snapshots/1.sh", "data/opencode/auth.json", "gemini/.gemini/.env")
    session = put(node.home / "sessions/agent/guest/main", dict.fromkeys(left, KEY) | {"codex/history": "kept"})
    (session / "claude").symlink_to(owners := put(tmp_path / "owners", {".credentials.json": "kept"}))
    node.start()
    assert [file.read_text() for file in session.rglob("*") if file.is_file()] == ["kept"]
    assert (owners / ".credentials.json").exists()
