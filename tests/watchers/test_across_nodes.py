"""Real processes and the real clock, so deadlines are a second away. The last test breaks up the mesh."""

import json
import shlex
import sqlite3
import sys

import pytest

from tests.cluster import SH, until, until_linked, until_task
from tests.watchers.bench import until_watcher

PYTHON = shlex.quote(sys.executable)
COVEY = f"{PYTHON} -m covey_node"
RULES = {"evidence": {"build": {"accept": ["test"]}}}


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    b = {"workers": {"sh": SH | {"persistent": False, "concurrency": 4}}, "watchers": {"escalate_after_minutes": 0}}
    return shared_cluster.mesh(a={"watchers": RULES}, b=b)


def watchers_on(node):
    with sqlite3.connect(f"file:{next(node.home.glob('*.db'))}?mode=ro", uri=True) as db:
        return [task_id for (task_id,) in db.execute("SELECT task_id FROM watchers JOIN tasks ON task = seq")]


async def test_the_run_on_a_peer_is_told_of_its_watcher_and_closes_it_for_the_owner_with_the_command_given(mesh):
    a, _ = mesh
    script = f"""
    given=$({PYTHON} -c 'import json, sys; print(json.load(sys.stdin)["text"])' <$COVEY_CONTEXT_FILE)
    eval "{COVEY} $(echo "$given" | sed -n 's/.*The command is: covey //p' | sed 's/: N,/: 7,/')"
    """
    async with a.client() as covey:
        await until_linked(covey, "b")
        task = await covey.run("sh@b", script, task_id="proved", type="build")
        watcher = await covey.watchers.get("proved")
    assert (task.type, watcher.closed_by, watcher.evidence.passed) == ("build", "signal", 7), task


async def test_waiting_on_a_peer_moves_the_deadline_at_the_origin(mesh):
    a, _ = mesh
    async with a.client() as covey:
        task = await covey.run("sh@b", f"{COVEY} task waiting 'the deploy' --until 2999-01-01T00:00Z")
        watcher = await covey.watchers.get(task.task_id)
    assert (watcher.state, watcher.due_at, watcher.waiting.what) == ("open", 32_472_144_000, "the deploy")


async def test_a_user_hears_of_work_that_was_delegated_on_a_peer_and_closes_it_from_home(mesh):
    a, _ = mesh
    async with a.client() as covey:

        async def told():
            return [each for each in (await covey.status()).notifications if each.task_id == "deep"]

        async def resolved():
            return not await told()

        # The child outlives the task that brought the owner's grant.
        await covey.run("sh@b", f"{COVEY} task send sh 'sleep 600' --id deep --due 1s")
        (notification,) = await until(covey, told)
        assert notification.watcher_id.endswith("@b")
        assert (await covey.watchers.get("deep")).id == notification.watcher_id
        await covey.watchers.done(notification.watcher_id)
        await until(covey, resolved)
        await covey.cancel("deep")


async def test_a_schedule_reaches_a_peer_but_not_for_a_user_who_lives_elsewhere(mesh):
    a, _ = mesh
    async with a.client() as covey:

        async def ticked():
            schedules = await covey.schedules.list()
            return all(each.last_tick for each in schedules) and schedules

        await covey.add_user("bob", node="b")
        each_second = {"cron": "* * * * * *", "worker": "sh@b", "prompt": "echo tick"}
        await covey.configure({"schedules": {"bobs": each_second | {"user": "bob"}, "mine": each_second}})
        bobs, mine = await until(covey, ticked)
        await covey.configure({"schedules.bobs": None, "schedules.mine.enabled": False})
        assert "bob lives on b" in bobs.reason
        assert (await covey.wait(mine.last_task_id)).report == "tick\n"
    assert " cron-mine-" in a.covey("schedule", "list").stdout


def test_the_commands_list_show_refuse_and_close(mesh):
    a, _ = mesh
    with a.blocking() as covey:
        covey.run("sh@b", "exit 3", task_id="typed", type="build")
    (listed,) = json.loads(a.covey("watcher", "list", "--task", "typed", "--json").stdout)
    assert (listed["task_id"], listed["state"]) == ("typed", "escalated")
    assert f"covey watcher done {listed['id']} --evidence" in a.covey("status").stdout

    refused = a.covey("watcher", "done", listed["id"], "--evidence", "trust me", "--json")
    said = json.loads(refused.stdout)
    assert (refused.returncode, said["error"], said["required"]) == (1, "evidence_refused", listed["required"])
    closed = a.covey("watcher", "done", "typed", "--evidence", "-", input='{"type":"test","passed":2,"failed":0}')
    assert closed.returncode == 0
    assert "2 passed, 0 failed" in a.covey("watcher", "show", listed["id"]).stdout


async def test_only_the_origin_watches_and_it_fires_while_the_executor_is_dead(mesh):
    a, b = mesh
    async with a.client() as covey:
        await covey.send("sh@b", "sleep 600", task_id="cut-off")
        await until_task(covey, "cut-off", "running")
        assert ("cut-off" in watchers_on(a), "cut-off" in watchers_on(b)) == (True, False)
        b.kill()
        await until_linked(covey, "b", connected=False)
        await covey.send("sh@b", "true", task_id="unsent", due="0.2s")
        watcher = await until_watcher(covey, "unsent", "escalated")
        assert (watcher.cause, "b is unreachable" in watcher.reason) == ("overdue", True)

        await b.restart()
        assert (await until_watcher(covey, "unsent", "done")).closed_by == "result"
        assert ((await covey.wait("cut-off")).state, (await covey.watchers.get("cut-off")).state) == (
            "interrupted",
            "open",
        )


async def test_a_top_level_task_whose_executor_is_removed_is_reported_at_once(mesh):
    a, _ = mesh
    async with a.client() as covey:
        await covey.send("sh@b", "sleep 600", task_id="orphan")
        await until_task(covey, "orphan", "running")
        await covey.remove_peer("b")
        assert (await until_watcher(covey, "orphan", "escalated")).cause == "lost"
