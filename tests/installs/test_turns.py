"""A whole turn through each runner and door, on the pinned libraries and on each install that a user may have.

Only the nodes and their commands run on the install. Their callers and agents are the tests' own.
"""

import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.agents.acp.scripts import agent, do
from tests.cluster import SH, free_address, python_worker
from tests.dashboard.browser import Tab, link_for, text_of
from tests.http.web import Web, with_http
from tests.installs.building import build_lowest, build_on_newest_python, build_plain
from tests.scripted_model import ScriptedModel, call
from tests.tools.agent import over_http, said
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.timeout(900)

BUILDS = {"plain": build_plain, "lowest": build_lowest, "newest-python": build_on_newest_python}
APIS = {"chat": {"api": "chat"}, "responses": {"api": "responses"}, "anthropic": {"provider": "anthropic"}}
ANSWER = "grüße\nRESULT: completed"
# What it prints is not in its text, which a page or an answer may repeat.
SUM, TOTAL = "echo $((40000 + 2))", "40002"


@pytest.fixture(scope="module", params=["pinned", *(pytest.param(name, marks=pytest.mark.system) for name in BUILDS)])
def python(request, tmp_path_factory):
    return BUILDS[request.param](tmp_path_factory).python if request.param in BUILDS else None


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(default="ready") as model:
        yield model


@pytest.fixture(scope="module")
def mesh(python, model, shared_cluster):
    """`near` has the doors, and `far` the workers. The A2A agent that `far` calls is `near`."""
    door, token_file = free_address(), shared_cluster.folder / "token"
    workers = {
        "sh": SH,
        "coder": SH | {"role": "coder"},
        "boxed": SH | {"sandbox": "auto"},
        "echo": python_worker("echo"),
        "acp": agent(),
        "a2a": {"runner": "a2a", "url": f"http://{door}/a2a/workers/own", "token_file": str(token_file)},
        **{api: {"runner": "model", "model": api, "sandbox": "off", "users": ["*"]} for api in APIS},
    }
    profile = {"name": "unit", "command": ["grep -q two a.txt"]}
    near, far = shared_cluster.mesh(
        near=with_http(
            python=python,
            listen={"http": door},
            workers={"own": SH},
            task_acceptance={"enabled": True, "profiles": [profile]},
            schedules={"yearly": {"cron": "0 0 1 1 *", "worker": "own", "prompt": "true"}},
        ),
        far={"python": python, "workers": workers, "models": {n: {"base_url": model.url} | APIS[n] for n in APIS}},
    )
    token_file.write_text((near.home / "owner.token").read_text())
    yield near, far
    for node in (near, far):
        node.kill()
        # A library warns of what its next version takes away.
        assert "Warning: " not in node.log()


@pytest.fixture
def near(mesh):
    return mesh[0]


def printed(node, *words, **options):
    ran = node.covey(*words, **options)
    assert (ran.returncode, "Warning: " in ran.stderr) == (0, False), ran.stdout + ran.stderr
    return ran.stdout


def ended(node, worker, prompt, *options, cwd=None):
    task = json.loads(printed(node, "task", "send", f"{worker}@far", prompt, "--wait", "--json", *options, cwd=cwd))
    assert task["outcome"] == "completed"
    return task


@pytest.mark.parametrize(
    ("worker", "prompt"),
    [("sh", f"echo '{ANSWER}'"), ("echo", ANSWER), ("acp", do(f"await say({ANSWER!r})")), ("a2a", f"echo '{ANSWER}'")],
    ids=["command", "python", "acp", "a2a"],
)
def test_a_runner_answers(near, worker, prompt):
    assert ended(near, worker, prompt)["report"].strip() == ANSWER


@pytest.mark.parametrize("api", APIS)
def test_the_built_in_agent_uses_a_tool_and_answers(near, model, api):
    model.script(call("run_command", command=SUM), ANSWER)
    assert ended(near, api, "Add up.")["report"] == ANSWER
    assert TOTAL in model.requests[-1].tool_results[-1]


def test_work_in_a_worktree_comes_back_verified(near, tmp_path):
    repo = Repo(tmp_path / "app")
    task = ended(near, "coder", "echo two > a.txt", "--worktree", cwd=repo.path)
    assert repo.git("show", f"{task['worktree']['branch']}:a.txt") == "two"
    assert "verified" in printed(near, "task", "show", task["task_id"])


def test_a_plan_runs_and_settings_are_edited_and_shown(near, tmp_path):
    (tmp_path / "sums.yaml").write_text(f"tasks:\n  - {{id: sum, worker: sh@far, prompt: '{SUM}'}}\n")
    assert TOTAL in printed(near, "plan", "send", tmp_path / "sums.yaml", "--wait")
    printed(near, "config", "set", "schedules.yearly.cron", "30 6 1 1 *")
    assert "30 6 1 1 *" in printed(near, "schedule", "list")


async def test_http_takes_a_task_and_counts_it(near):
    assert (await Web(near).send("sh@far", SUM, wait=True))["summary"] == TOTAL
    assert "covey_tasks" in (await Web(near).get("/metrics")).text


async def test_a2a_takes_a_task(near):
    message = {"messageId": "sum-1", "role": "ROLE_USER", "parts": [{"text": SUM}], "metadata": {"worker": "sh@far"}}
    sent = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    task = (await Web(near).post("/a2a", sent, headers={"A2A-Version": "1.0"})).ok["result"]["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED" and TOTAL in str(task["artifacts"])


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_mcp_takes_a_task(near, python, transport):
    server = StdioServerParameters(
        command=python or sys.executable, args=["-m", "covey_node", "mcp", "--home", str(near.home)]
    )
    async with Client(server) if transport == "stdio" else over_http(near, Web(near).token) as caller:
        sent = json.loads(await said(caller, "delegate", worker="sh@far", prompt=SUM))
        assert TOTAL in await said(caller, "wait_for_tasks", task_ids=[sent["task_id"]])


async def test_the_dashboard_takes_a_task_and_shows_it(near):
    tab = Tab(near)
    async with tab.session, near.client() as owner:
        await tab.get(await link_for(owner))
        await tab.post("task/send", key="typed", worker="sh@far", prompt=SUM)
        await owner.wait("typed")
        assert TOTAL in text_of(await tab.page("task", id="typed"))
        assert (await tab.get("static/covey.css")).status == 200


def test_a_worker_has_its_sandbox_whatever_its_python_was_built_on(mesh):
    if fault := bubblewrap_fault():
        pytest.skip(fault)
    near, far = mesh
    assert ended(near, "boxed", f"test -e {far.home}/owner.token || echo hidden")["summary"] == "hidden"


def test_doctor_passes_every_worker(mesh):
    checks = json.loads(printed(mesh[1], "doctor", "--json"))["checks"]
    assert [check["result"] for check in checks if check["check"].startswith("back end")] == ["ok"] * 9
