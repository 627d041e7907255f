"""Each kind of work ends as it would have, though every step of it on both nodes meets a shortage in turn."""

import contextlib
import json

import pytest

from covey.errors import StorageFailed, Unavailable
from tests.a2a.remote import TOKEN, serving
from tests.agents.acp.scripts import HELLO, OPENED, canned, chunk, ending, prints
from tests.agents.model.rig import DONE, agent
from tests.checks.parts import acceptance, coder, statuses
from tests.cluster import SH, Cluster, python_worker
from tests.orders import kit
from tests.scripted_model import ScriptedModel, call
from tests.worktrees.repos import Repo

# Each worker adds a line to this, so that one which is run twice shows.
ACT = "echo acted >> acts"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, model):
    cluster = Cluster(tmp_path_factory.mktemp("steps"))
    control = {"faults": python_worker("shortages.faults:control")}
    workers = control | {
        "coder": coder(setup="echo set > .env"),
        "sh": SH,
        "boxed": SH | {"sandbox": "auto"},
        "acp": canned(HELLO, OPENED, then=f"read -r _ || exit; {ACT}; {prints(chunk(DONE))}; {prints(ending())}"),
        "model": agent(users=["*"]),
    }
    unit = {"name": "unit", "command": ["sh check.sh"], "protected": ["check.sh"]}
    yield cluster.mesh(
        a={"workers": control, "task_acceptance": acceptance(unit)},
        b={
            "workers": workers,
            "models": {"main": {"base_url": model.url, "model": "main-id", "retries": 0}},
            "mesh": {"vouch": {"a": ["owner@a"]}},
            "env": {"REMOTE_PASS": TOKEN},
        },
    )
    cluster.close()


@contextlib.asynccontextmanager
async def failing_at_each_step(*nodes, at_least):
    """Gives the first node's client."""
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(node.client()) for node in nodes]
        for client, node in zip(clients, nodes, strict=True):
            await client.run(f"faults@{node.name}", "arm")
        try:
            yield clients[0]
        finally:
            tasks = [await c.run(f"faults@{node.name}", "report") for c, node in zip(clients, nodes, strict=True)]
        reports = [json.loads(await c.output(task.task_id)) for c, task in zip(clients, tasks, strict=True)]
    assert sum(report["places"] for report in reports) >= at_least
    unheard = [place for report in reports for place in report["unheard"]]
    assert not unheard, "\n".join(["These were taken for an answer:", *unheard])


async def send_until_taken(client, *what, **options):
    while True:
        with contextlib.suppress(Unavailable, StorageFailed):
            return await client.send(*what, **options)


def acts_of(node, worker):
    return "".join(file.read_text() for file in node.home.glob(f"workspaces/{worker}/*/acts"))


@pytest.mark.system
@pytest.mark.timeout(600)
async def test_a_checked_worktree_task_on_a_peer_comes_home_whole_and_verified(nodes, tmp_path):
    files = {"check.sh": "grep -x good answer", "answer": "bad\n", "gone": "", ".gitignore": ".env\n"}
    repo = Repo(tmp_path / "repo", files)
    turns = f"{ACT}; mkdir sub; echo 1 > sub/new; rm gone; git add sub; git commit -qm mine\n{ACT}; echo good > answer"
    async with failing_at_each_step(*nodes, at_least=150) as client:
        task = await client.wait((await send_until_taken(client, "coder@b", turns, **repo.worktree)).task_id)
        assert (task.state, task.verification.label, task.turns) == ("completed", "verified", 2), task.reason
        assert await statuses(client, task) == [("rejected", "exit_status"), ("accepted", "")]
    assert (list(task.notices), task.worktree.omitted, task.reason) == ([], "", "")
    changes = repo.git("diff", "--name-status", "main", task.worktree.branch).split("\n")
    assert changes == ["A\tacts", "M\tanswer", "D\tgone", "A\tsub/new"]
    assert repo.read(task, "acts") == "acted\nacted"
    assert "mine" in repo.git("log", "--format=%s", task.worktree.branch).split("\n")


async def test_a_checked_task_in_a_plain_workspace_is_verified(nodes, tmp_path):
    (tmp_path / "check.sh").write_text("test -s acts")
    async with nodes[0].client() as client:
        await client.configure({"workers.coder": coder(workspace=str(tmp_path))})
    async with failing_at_each_step(nodes[0], at_least=20) as client:
        task = await client.run("coder@a", ACT)
    assert (task.state, task.verification.label) == ("completed", "verified"), task.reason
    assert (tmp_path / "acts").read_text() == "acted\n"


@pytest.mark.system
async def test_a_profile_of_a_repository_still_covers_its_clone(nodes, tmp_path):
    repo = Repo(tmp_path / "repo", {"check.sh": "test -s acts"})
    repo.git("clone", "-q", ".", tmp_path / "clone")
    profile = {"name": "own", "roles": ["own"], "repository": str(repo.path), "command": ["sh check.sh"]}
    async with nodes[1].client() as client:
        worker = coder("own", workspace=str(tmp_path / "clone"))
        await client.configure({"workers.own": worker, "task_acceptance": acceptance(profile)})
    async with failing_at_each_step(nodes[1], at_least=20) as client:
        task = await client.run("own", ACT)
    assert (task.state, task.verification.label) == ("completed", "verified"), task.reason


@pytest.mark.parametrize("worker", ["sh", "boxed", "acp", "model"])
async def test_a_worker_acts_once(nodes, model, worker):
    if worker == "model":
        model.script(call("run_command", command=ACT), DONE, when=ACT)
    async with failing_at_each_step(*nodes, at_least=1) as client:
        task = await client.run(f"{worker}@b", ACT)
    assert (task.state, task.outcome, task.turns, task.reason) == ("completed", "completed", 1, "")
    assert (acts_of(nodes[1], worker), list(task.notices)) == ("acted\n", [])


async def test_a_remote_agent_is_asked_once_and_its_file_is_kept(nodes):
    steps = json.dumps([["artifact", {"raw": "aGk=", "filename": "f.bin"}], ["end", "RESULT: completed"]])
    async with serving() as remote, nodes[1].client() as owner:
        await owner.configure({"workers.far": {"runner": "a2a", "url": remote.url, "token_env": "REMOTE_PASS"}})
        async with failing_at_each_step(nodes[1], at_least=5) as client:
            task = await client.run("far", steps)
    assert (task.state, len(remote.messages)) == ("completed", 1), task.reason
    assert [file.read_text() for file in nodes[1].home.glob("workspaces/far/*/received/*f.bin")] == ["hi"]


async def test_an_order_runs_each_command_once_and_logs_it(nodes):
    text = kit.order(kit.step(f"{ACT}; echo said; touch out", check="test -e out"), outputs=["out"])
    async with nodes[1].client() as owner:
        await owner.configure({"workers.clerk": SH})
        added = await owner.orders.add(text.replace("touch out", "touch outputs/out; touch out"), "clerk")
    async with failing_at_each_step(nodes[1], at_least=10) as client:
        run = await client.orders.wait((await client.orders.start(added.id)).id)
    assert (run.status, run.failed_steps, acts_of(nodes[1], "clerk")) == ("done", 0, "acted\n"), run
    assert "\nsaid\n" in "".join(file.read_text() for file in nodes[1].home.glob("orders/**/*.log"))
