"""A worker whose agent has reached its usage limit, or lost its login, is paused until it works again."""

import json
import shlex
import sys
import time
from pathlib import Path

import pytest

from covey.v1.probe_pb2 import Probe, ProbeWorkerRequest
from covey.v1.watcher_pb2 import ListNotificationsRequest, NotificationPage
from covey_node.agents.acp.agent import TRIAL_PROMPT
from covey_node.workers.turn import GO_ON_AFTER_SETBACK
from tests.agents.acp.scripts import agent
from tests.cluster import free_address, until, until_linked, until_task
from tests.dashboard.browser import Tab, link_for, text_of
from tests.orders.kit import order, step
from tests.scripted_model import Error, ScriptedModel, call
from tests.worktrees.repos import Repo

LOGGED_OUT = {"code": -32000, "message": "Authentication required"}
SHORT_LIMIT = {"code": -32003, "message": "You've hit your usage limit. Try again in 1s."}
DONE = "RESULT: completed"


def limit():
    return {"code": -32003, "message": "You've hit your limit", "data": {"resetsAt": int(time.time() + 7200)}}


class Account:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def worker(self, **more):
        command = [sys.executable, "-IS", str(Path(__file__).with_name("limited_agent.py")), str(self.folder)]
        return agent(command=command, **more)

    def put(self, name, content):
        (self.folder / "draft").write_text(json.dumps(content))
        (self.folder / "draft").rename(self.folder / name)
        return content

    def mend(self):
        (self.folder / "refusal").unlink()

    def prompts(self):
        every = map(json.loads, (self.folder / "prompts").read_text().splitlines())
        return [text for text in every if text != TRIAL_PROMPT]


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    return Account(tmp_path_factory.mktemp("accounts") / "one")


@pytest.fixture(scope="module")
def server():
    with ScriptedModel("OK") as server:
        yield server


@pytest.fixture(scope="module")
def mesh(shared_cluster, account, server):
    login = {"login.json": str(account.folder / "login.json")}
    workers = {
        "coder": account.worker(role="pair", concurrency=2, login=login),
        "keeper": account.worker(persistent=True),
        "thinker": {"runner": "model", "model": "first", "sandbox": "off", "users": ["*"]},
    }
    served = {"base_url": server.url, "retries": 0}
    models = {"first": served | {"fallbacks": ["second"]}, "second": served, "dear": served}
    return shared_cluster.mesh(
        a={"workers": {"spare": account.worker(role="pair")}},
        b={"workers": workers, "models": models, "listen": {"http": free_address()}},
    )


@pytest.fixture
async def people(mesh, account, server):
    """A user on one node, and the owner of the workers on the other."""
    async with mesh[0].client() as user, mesh[1].client() as owner:
        yield user, owner
        server.default = "OK"
        for file in account.folder.iterdir():
            file.unlink()


async def worker(client, name):
    return next(each for each in await client.workers() if each.handle == f"{name}@b")


async def waits(client, task, words="is paused"):
    def holds(task):
        assert not task.ended_at, task
        return words in task.reason

    return await until_task(client, task.task_id, holds)


async def needs(client):
    return [need for need in (await client.status()).attention if need.kind == "lapse"]


async def notifications(client):
    return (await client.call("ListNotifications", ListNotificationsRequest(), NotificationPage)).notifications


async def test_tasks_wait_out_a_limit_through_a_restart_and_lose_nothing(mesh, people, account):
    user, owner = people
    ends_at = account.put("refusal", limit())["data"]["resetsAt"]
    sent = [await user.send("coder@b", f"Task {number}.") for number in range(5)]
    for task in sent:
        task = await waits(user, task)
        when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(ends_at))
        assert task.reason == f"coder@b is paused: it has reached its usage limit; the task waits until {when}"
        assert (task.state, task.turns, task.started_at, task.report) == ("queued", 0, 0, "")
    assert len(account.prompts()) <= 2
    seen = await worker(user, "coder")
    assert (seen.paused, seen.lapse.cause, seen.lapse.until) == (True, "usage_limit", ends_at)

    (theirs,), (owners,) = await needs(user), await needs(owner)
    assert theirs.text.startswith("Your tasks wait for coder@b") and "hit your limit" not in theirs.text
    assert "hit your limit" in owners.text and owners.action.startswith("covey worker resume coder")
    assert sent[0].task_id in mesh[0].covey(*shlex.split(theirs.action, comments=True)[1:]).stdout
    assert f"coder@b has reached its usage limit, and is paused until {when}" in mesh[0].covey("worker", "list").stdout
    async with (tab := Tab(mesh[1])).session:
        await tab.get(await link_for(owner))
        page = text_of(await tab.page(""))
    assert "Needs you paused coder@b has reached its usage limit" in page and "paused: usage limit" in page

    await mesh[1].restart()
    await until_linked(user, "b")
    assert (await worker(owner, "coder")).lapse == seen.lapse
    told = [each for each in await notifications(owner) if each.created_at >= seen.lapse.since]
    assert [each.title for each in told] == ["coder on b has reached its usage limit"]

    account.mend()
    await owner.resume_worker("coder")
    for task in sent:
        task = await user.wait(task.task_id)
        assert (task.outcome, task.attempt, task.turns, task.notices) == ("completed", 1, 1, [])
        assert task.report == f"The usage limit is far off.\n{DONE}"
    assert not await needs(owner)


async def test_it_ends_at_the_time_that_the_agent_names_but_the_owners_pause_does_not(people, account):
    user, owner = people
    account.put("refusal", SHORT_LIMIT)
    task = await waits(user, await user.send("coder@b", "Go."))
    await owner.pause_worker("coder")
    account.mend()

    async def is_over():
        return not (await worker(owner, "coder")).HasField("lapse")

    await until(owner, is_over)
    await waits(user, task, "owner@b has paused")
    await owner.resume_worker("coder")
    assert (await user.wait(task.task_id)).outcome == "completed"


async def test_work_for_a_role_waits_while_all_its_workers_are_paused_and_goes_to_the_first_that_works(people, account):
    user, owner = people
    account.put("refusal", LOGGED_OUT)
    sent = [await user.send("pair", f"Task {number}.") for number in range(4)]
    for handle in ("spare@a", "coder@b"):
        await waits(user, sent[0], f"{handle} is paused until it works again (it is not logged in)")
    assert [need.text.split(",")[0] for need in await needs(user)] == [
        "spare@a is not logged in",
        "Your tasks wait for coder@b",
    ]
    account.mend()
    await owner.resume_worker("coder")
    for task in sent:
        task = await user.wait(task.task_id)
        assert (task.outcome, task.attempt, task.turns) == ("completed", 1, 1)
    await user.resume_worker("spare")


@pytest.mark.parametrize("way", ["login", "probe"])
async def test_a_lost_login_pauses_it_until_it_works_again(people, account, way):
    user, owner = people
    account.put("refusal", LOGGED_OUT)
    task = await waits(user, await user.send("coder@b", "Go."), "it is not logged in; the task waits until it works")
    account.mend()
    if way == "login":
        account.put("login.json", {})
        await owner.status()
    else:
        assert (await owner.call("ProbeWorker", ProbeWorkerRequest(worker="coder"), Probe)).result == "ok"
        assert not (await worker(owner, "coder")).paused
    assert (await user.wait(task.task_id)).outcome == "completed"


async def test_a_resume_that_comes_too_soon_fails_nothing_and_a_cancel_ends_the_wait(people, account):
    user, owner = people
    account.put("refusal", LOGGED_OUT)
    await waits(owner, task := await owner.send("coder", "Go."))
    await owner.resume_worker("coder")
    await waits(owner, task)
    await owner.cancel(task.task_id)
    assert (await owner.wait(task.task_id)).state == "cancelled"
    assert not await needs(user)
    account.mend()
    await owner.resume_worker("coder")


async def test_work_that_was_cut_off_goes_on_in_its_session_before_any_other(mesh, people, account):
    user, owner = people
    account.put("spent", limit())
    cut, later = await user.send("keeper@b", "Now spend it."), await user.send("keeper@b", "Later.")
    assert (await waits(user, cut)).turns == 1
    account.mend()
    await owner.resume_worker("keeper")
    assert (await user.wait(later.task_id)).outcome == "completed"
    cut = await user.wait(cut.task_id)
    assert (cut.outcome, cut.attempt, cut.turns, cut.usage.tool_calls) == ("completed", 1, 2, 1)
    _, going_on, last = account.prompts()
    assert GO_ON_AFTER_SETBACK in going_on and last == "Later."


async def test_a_worktree_outlasts_a_lost_login_before_its_work_and_a_limit_in_it(people, account, tmp_path):
    user, owner = people
    repo = Repo(tmp_path / "repo")
    account.put("refusal", LOGGED_OUT)
    task = await waits(user, await user.send("coder@b", "Now spend it.", **repo.worktree))
    account.mend()
    account.put("spent", limit())
    await owner.resume_worker("coder")
    await waits(user, task, "usage limit")
    account.mend()
    await owner.resume_worker("coder")
    task = await user.wait(task.task_id)
    assert (task.outcome, task.turns, repo.read(task, "half")) == ("completed", 2, "done")


async def test_a_run_of_an_order_waits_in_its_step(people, account):
    _, owner = people
    account.put("spent", limit())
    added = await owner.orders.add(order(step(prompt="Now spend it.")), "coder")
    run = await owner.orders.start(added.id)
    await waits(owner, run)
    account.mend()
    await owner.resume_worker("coder")
    run = await owner.orders.wait(run.id)
    assert (run.status, run.failed_steps) == ("done", 0)
    assert [GO_ON_AFTER_SETBACK in prompt for prompt in account.prompts()] == [False, True]


async def test_work_that_was_cut_off_is_not_begun_again_without_its_session(people, account):
    user, owner = people
    account.put("spent", limit())
    account.put("forgetful", True)
    task = await waits(user, await user.send("coder@b", "Now spend it."))
    account.mend()
    await owner.resume_worker("coder")
    task = await user.wait(task.task_id)
    assert (task.state, task.reason_code, len(account.prompts())) == ("interrupted", "session_lost", 1)


async def test_a_session_is_told_that_a_refused_request_is_withdrawn(people, account):
    user, owner = people
    await user.run("keeper@b", "First.")
    account.put("refusal", LOGGED_OUT)
    task = await waits(user, await user.send("keeper@b", "Drop the tables."))
    await user.wait((await user.cancel(task.task_id)).task_id)
    account.mend()
    await owner.resume_worker("keeper")
    for prompt in ("Third.", "Fourth."):
        await user.run("keeper@b", prompt)
    assert ["withdrawn" in prompt for prompt in account.prompts()] == [False, False, True, False]


async def test_a_fault_that_only_one_task_meets_pauses_nothing(people, account):
    user, owner = people
    account.put("forged", LOGGED_OUT)
    assert (await user.run("coder@b", "Now forge it.")).reason_code == "not_logged_in"
    account.put("forged", limit())
    alone = await waits(user, await user.send("coder@b", "Now forge it."), "its model has reached a usage limit")
    assert (await user.run("coder@b", "Go.")).outcome == "completed"
    assert not (await worker(owner, "coder")).paused and not await needs(owner)
    await user.wait((await user.cancel(alone.task_id)).task_id)
    (account.folder / "forged").unlink()
    await user.retry(alone.task_id)
    assert (await user.wait(alone.task_id)).outcome == "completed"


async def test_a_task_that_waits_alone_goes_on_at_its_time(people, account):
    user, _ = people
    account.put("forged", SHORT_LIMIT)
    task = await waits(user, await user.send("coder@b", "Now forge it."), "its model")
    (account.folder / "forged").unlink()
    assert (await user.wait(task.task_id)).outcome == "completed"


SPENT = Error(429, "No credit.", code="insufficient_quota", type="insufficient_quota")


@pytest.mark.parametrize(
    ("error", "cause", "wait_s"),
    [
        (SPENT, "usage_limit", 0),
        (Error(429, headers={"retry-after": "7200"}), "usage_limit", 7200),
        (Error(401, type="authentication_error"), "not_logged_in", 0),
    ],
)
async def test_the_built_in_agent_is_paused_once_its_whole_chain_is_spent(people, server, error, cause, wait_s):
    user, owner = people
    server.default = lambda request: error if request.model == "first" else DONE
    assert (await user.run("thinker@b", "Go.")).usage.model == "second"
    server.default, prompt = error, f"Think of {cause} {wait_s}."
    task = await waits(user, await user.send("thinker@b", prompt))
    lapse = (await worker(user, "thinker")).lapse
    assert (lapse.cause, lapse.until) == (cause, wait_s and pytest.approx(time.time() + wait_s, abs=300))
    server.default = DONE
    await owner.resume_worker("thinker")
    assert (await user.wait(task.task_id)).turns == 1
    assert server.requests[-1].prompts.count(prompt) == 1


async def test_the_built_in_agent_goes_on_after_a_limit_and_repeats_no_tool(people, server):
    user, owner = people
    server.default = SPENT
    server.script(call("run_command", command="echo once >>log; cat log"), when="Log it.")
    task = await waits(user, await user.send("thinker@b", "Log it."))
    server.default = DONE
    await owner.resume_worker("thinker")
    task = await user.wait(task.task_id)
    assert (task.outcome, task.usage.tool_calls) == ("completed", 1)
    assert "once" in server.requests[-1].tool_results[-1] and GO_ON_AFTER_SETBACK in server.requests[-1].prompts[-1]


async def test_the_limit_of_a_model_that_one_task_names_stops_no_other(people, server):
    user, _ = people
    server.default = lambda request: SPENT if request.model == "dear" else DONE
    assert (await user.run("thinker@b", "Go.", model="dear")).reason_code == "model_error"
    assert (await user.run("thinker@b", "Go.")).outcome == "completed"
