"""`retry --on` and abandoning, on three nodes of which b is killed and frozen."""

import asyncio
import os
import pty
import signal

import pytest

from covey.errors import UnknownWorker, WrongState
from tests.checks.parts import acceptance, declare
from tests.cli.shell import Shell
from tests.cluster import SH, until, until_linked, until_task
from tests.dashboard.browser import Tab, link_for
from tests.http.web import Web, with_http
from tests.landing.kit import AUTHOR, App, work
from tests.upgrades.test_work_in_flight import released  # noqa: F401
from tests.worktrees.repos import Repo

# It keeps what it is told in its report, runs that as a script, and knows where it is.
_TOLD = 'cat > "$COVEY_SESSION_DIR/told"; grep "^#" "$COVEY_SESSION_DIR/told"; . "$COVEY_SESSION_DIR/told"'


def workers(node):
    worker = SH | {
        "command": ["sh", "-c", f"[ $COVEY_TURN = 1 ] || exit 0; HERE={node}; {_TOLD}"],
        "persistent": False,
        "concurrency": 4,
    }
    by_role = {"sh": worker | {"role": "helper"}, "strict": worker | {"role": "strict"}}
    return by_role | {"other": worker, "author": AUTHOR | {"sandbox": "off"}}


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    strict = {"name": "strict", "roles": ["strict"], "command": ["test ! -e bad"], "attempts": 1}
    settings = {name: {"workers": workers(name)} for name in "abc"}
    settings["a"] = with_http(**settings["a"], task_acceptance=acceptance(strict))
    return shared_cluster.mesh(**settings)


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        if nodes[1].process.poll() is not None:
            await nodes[1].restart()
        for peer in "bc":
            await until_linked(client, peer)
        yield client


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def gate(tmp_path):
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"


async def kill(client, node):
    node.kill()
    await until_linked(client, node.name, connected=False)


async def until_idle(node):
    async def is_idle():
        return not any(worker.running for worker in await owner.workers() if worker.node == node.name)

    async with node.client() as owner:
        await until(owner, is_idle)


async def moved(client, task, on, **options):
    await client.retry(task.task_id, on=on, **options)
    return await client.wait(task.task_id)


async def late_result(client, task_id):
    async def heard():
        old = await client.get(task_id, attempt=1)
        return old if old.HasField("late") else None

    return await until(client, heard)


async def test_work_goes_round_the_mesh_from_its_last_commit_and_follow_ups_go_after_it(client, repo):
    base = declare(repo, {"name": "unit", "command": ["grep -q 5 log"], "attempts": 1})
    script = 'echo "$HERE$COVEY_ATTEMPT" >> log; echo x >> "$COVEY_SESSION_DIR/n"; wc -l < "$COVEY_SESSION_DIR/n"'
    task = first = await client.wait((await client.send("sh@b", script, **repo.worktree)).task_id)
    for place in ("sh@a", "other@c", "other@b", "sh@b"):
        assert (task.state, task.verification.label) == ("failed", "failed")
        before, task = task, await moved(client, task, place)
        assert f"{task.worker}@{task.node}" == place
        assert "\n1\n" in task.report, "its session is new"
        for told in (f"was on {before.worker}@{before.node}", "may have acted", "check was failed", "starts at"):
            assert told in task.report

    left = task.worktree
    assert (task.outcome, task.verification.label, left.base) == ("completed", "verified", base)
    assert (left.branch, left.diffstat) == (first.worktree.branch, "1 file changed, 5 insertions(+)")
    assert repo.read(task, "log").split() == ["b1", "a2", "c3", "b4", "b5"]
    earlier = (await client.get(task.task_id, with_attempts=True)).earlier_attempts
    assert [f"{each.worker}@{each.node}" for each in earlier] == ["sh@b", "sh@a", "other@c", "other@b"]

    failed = await client.wait((await client.follow_up(task.task_id, "echo $HERE >> log; [ $HERE = c ]")).task_id)
    assert (await moved(client, failed, "sh@c")).outcome == "completed"
    more = await client.wait((await client.follow_up(task.task_id, "ls $COVEY_SESSION_DIR; echo $HERE >> log")).task_id)
    assert (more.node, more.notices, more.worktree.branch) == ("c", [], left.branch)
    assert repo.read(more, "log").split()[4:] == ["b5", "b", "c", "c"]


@pytest.mark.parametrize(("first", "then"), [("strict@b", "other@a"), ("strict@a", "other@c")])
async def test_a_move_to_another_role_sheds_neither_the_profile_nor_the_review(client, repo, first, then):
    script = "[ $COVEY_ATTEMPT = 3 ] && rm bad || touch bad; echo $COVEY_ATTEMPT > n"
    task = await client.wait((await client.send(first, script, review="me", **repo.worktree)).task_id)
    task = await moved(client, task, then)
    assert (task.state, task.verification.label, task.verification.profile) == ("failed", "failed", "strict")

    await client.retry(task.task_id, on="sh@b")
    task = await until_task(client, task.task_id, lambda task: task.review.status == "pending")
    await client.approve(task.task_id, task.review.commit)
    assert (await client.wait(task.task_id)).verification.label == "verified"


async def test_a_reachable_executor_must_be_cancelled_first_and_a_turn_may_move_nothing(client, nodes, gate):
    task = await client.send("sh@b", f"[ $HERE = c ] || read _ < {gate}")
    await until_task(client, task.task_id, "running")
    with pytest.raises(WrongState, match="which is reachable") as refusal:
        await client.retry(task.task_id, on="sh@c", abandon=True)
    assert "covey task cancel" in refusal.value.remedy
    await client.cancel(task.task_id)
    await client.wait(task.task_id)

    turn = await client.send("sh@a", f"covey task retry {task.task_id} --on sh@c 2>&1; true")
    assert "only the user may move" in (await client.wait(turn.task_id)).report
    with pytest.raises(UnknownWorker):
        await client.retry(task.task_id, on="nothing")
    assert (await moved(client, task, "sh@c")).outcome == "completed"


async def test_a_task_that_leaves_its_origin_leaves_its_children_there(client, gate):
    script = f"[ $HERE = c ] && exit 0; covey task send sh@a --id left 'read _ < {gate}'; exit 1"
    task = await client.wait((await client.send("sh@a", script)).task_id)
    with pytest.raises(WrongState, match="began has ended"):
        await client.retry(task.task_id, on="sh@c")
    await client.cancel(task.task_id)
    await client.wait("left")
    task = await moved(client, task, "sh@c")
    assert (task.outcome, task.children) == ("completed", 0)
    await client.retry("left")
    await client.cancel("left")
    await client.wait("left")
    assert await client.get(task.task_id) == task


async def test_a_dead_nodes_work_is_abandoned_only_on_the_users_word(client, nodes, gate, tmp_path):
    shell, marks = Shell(nodes[0].home), tmp_path / "marks"
    task = await client.send("sh@b", f"[ $HERE != b ] || read _ < {gate}", task_id="stuck")
    await client.follow_up("stuck", "echo $HERE", task_id="behind")
    await client.send("sh@a", f"echo after >> {marks}", task_id="after", after=["stuck"])
    await client.send("sh@a", f"echo any >> {marks}", task_id="any", after_any=["stuck"])
    await until_task(client, "stuck", "running")
    await kill(client, nodes[1])

    for words in (("status",), ("task", "show", "stuck")):
        assert "covey task retry stuck --on WORKER" in (await asyncio.to_thread(shell, *words)).stdout
    refusal = (await asyncio.to_thread(shell, "task", "retry", "stuck", "--on", "helper", status=1)).stderr
    assert "may have acted on stuck, behind" in refusal and "--abandon" in refusal
    with pytest.raises(UnknownWorker, match="can be reached"):
        await client.retry("stuck", abandon=True)

    terminal, its_end = pty.openpty()
    with shell.start("task", "retry", "stuck", "--on", "sh@c", stdin=its_end, stderr=its_end) as asking:
        shown = b""
        while b"Abandon it there?" not in shown:
            shown += await asyncio.to_thread(os.read, terminal, 4096)
        assert b"may have acted" in shown and (await client.get("stuck")).attempt == 1
        os.write(terminal, b"y\n")
        assert await asyncio.to_thread(asking.wait) == 0
    os.close(terminal)
    os.close(its_end)
    await client.retry("stuck", attempt=1, on="sh@c", abandon=True)

    ended = {name: await client.wait(name) for name in ("stuck", "behind", "after", "any")}
    assert [(each.outcome, each.attempt, each.node) for each in ended.values()] == [
        *[("completed", 2, "c")] * 2,
        *[("completed", 1, "a")] * 2,
    ]
    assert ended["stuck"].session == ended["behind"].session
    old = await client.get("stuck", attempt=1)
    assert (old.state, old.reason_code, old.node) == ("interrupted", "abandoned", "b")

    unsent = await client.send("sh@b", "echo $HERE")
    assert (await moved(client, unsent, "helper")).report in ("a\n", "c\n")
    assert (await client.get(unsent.task_id, attempt=1)).state == "not_run"

    await nodes[1].restart()
    assert (await late_result(client, task.task_id)).late.state == "interrupted"
    assert await client.get("stuck") == ended["stuck"]
    assert sorted(marks.read_text().split()) == ["after", "any"]
    assert not (await client.status()).attention


async def test_a_frozen_node_counts_as_unreachable_and_its_turn_is_stopped_when_it_thaws(client, nodes, gate):
    task = await client.send("sh@b", f"[ $HERE != b ] || read _ < {gate}")
    await until_task(client, task.task_id, "running")
    nodes[1].process.send_signal(signal.SIGSTOP)
    try:
        assert (await moved(client, task, "sh@a", abandon=True)).outcome == "completed"
    finally:
        nodes[1].process.send_signal(signal.SIGCONT)
    assert (await late_result(client, task.task_id)).late.state == "cancelled"


async def test_a_late_result_is_kept_for_reading_and_counts_for_nothing(client, nodes, repo, gate):
    a, b, _ = nodes
    script = f"""echo $HERE$COVEY_ATTEMPT >> where; [ $COVEY_ATTEMPT = 2 ] && exit 1; [ $COVEY_ATTEMPT = 3 ] && exit 0
        covey task send sh@c --id {repo.path.parent.name} 'read _ < {gate}.child' > /dev/null
        read _ < {gate}; seq 20000"""
    os.mkfifo(f"{gate}.child")
    task = await client.send("sh@b", script, **repo.worktree)
    child = repo.path.parent.name
    await until_task(client, task.task_id, lambda task: task.children)
    await until_task(client, child, "running")

    # It ends while its origin is away, and is away itself when that returns.
    a.kill()
    await asyncio.to_thread(gate.write_text, "\n")
    await until_idle(b)
    b.kill()
    await a.restart()
    await until_linked(client, "c")
    second = await moved(client, task, "sh@c", abandon=True)
    with pytest.raises(WrongState, match="has not said that it has stopped"):
        await client.retry(task.task_id, on="sh@b")

    await b.restart()
    old = await late_result(client, task.task_id)
    assert (old.state, old.late.state) == ("interrupted", "completed")
    assert old.late.commit not in ("", second.worktree.commit)
    shell = Shell(a.home)
    output = await asyncio.to_thread(shell, "task", "output", task.task_id, "--attempt", "1")
    assert output.stdout.split() == [str(number) for number in range(1, 20001)]
    assert "late, and not counted: completed" in (await asyncio.to_thread(shell, "task", "show", task.task_id)).stdout
    assert (await client.get(task.task_id)).state == "failed"
    assert repo.git("branch", "--format=%(objectname)", "--list", "covey/*") == second.worktree.commit
    await until_idle(nodes[2])

    assert repo.read(await moved(client, task, "sh@b"), "where").split() == ["c2", "b3"]


async def test_a_landing_outlasts_a_move_in_the_dashboard_and_its_repair_follows(client, nodes, tmp_path, gate):
    app, tab = App(tmp_path / "app"), Tab(nodes[0])
    script = work(f"[ -e {tmp_path}/moved ] || read _ < {gate}; echo mine >> list", repair="sed -i '/^[<=>]/d' list")
    await client.send("author@b", script, task_id="lands", land=True, repository=app.path)
    await until_task(client, "lands", "running")
    await kill(client, nodes[1])
    (tmp_path / "moved").touch()
    app.commit({"list": "start\ntheirs\n"})

    async with tab.session:
        await tab.get(await link_for(client))
        assert "covey task retry lands --on WORKER" in await tab.page("")
        await tab.submit("", "task/move", on="author@c")
        assert (await client.get("lands")).attempt == 1
        await tab.submit("task?id=lands", "task/move", on="author@c", abandon="on")
    await client.wait("lands")
    await client.landings.land(["lands"], repository=app.path)
    (entry,) = (await client.landings.wait(["lands"])).landings
    assert (entry.state, entry.rounds, (await client.get(entry.task_id)).node) == ("landed", 1, "c")
    assert sorted((app.path / "list").read_text().split()) == ["mine", "start", "theirs"]


async def test_a_named_user_moves_a_child_over_http_by_way_of_any_node(client, nodes):
    user = await client.add_user("ann", node="c")
    web = Web(nodes[0], user.token)
    async with nodes[2].client(user) as ann:
        await ann.run("sh@b", "covey task send sh@b --id child 'echo $COVEY_USER; [ $HERE = a ]'")
        await ann.wait("child")
        assert (await web.post("/v1/tasks/child/retry", {"attempt": 1, "on": "sh@a"})).ok["node"] == "a"
        child = await ann.wait("child")
    assert (child.outcome, child.node, child.origin, child.report.split()[-1]) == ("completed", "a", "b", "ann")


@pytest.mark.system
async def test_a_released_node_is_left_and_moved_to_as_far_as_it_can_be(cluster, released, repo, gate):  # noqa: F811
    env = {"env": {"PYTHONPATH": released}}
    a, old = cluster.mesh(a={"workers": workers("a")}, old={"workers": workers("old")} | env)
    async with a.client() as client:
        await until_linked(client, "old")
        plain = await moved(client, await client.run("sh@a", "[ $HERE = old ]"), "sh@old")
        assert plain.outcome == "completed" and "may have acted" in plain.report
        with pytest.raises(WrongState, match="too old"):
            await moved(client, await client.run("sh@a", "touch new; false", **repo.worktree), "sh@old")
        with pytest.raises(WrongState, match="too old"):
            await moved(client, await client.run("sh@old", "false"), "other@old")

        task = await client.send("sh@old", f"[ $HERE = a ] || read _ < {gate}; touch $HERE", **repo.worktree)
        await until_task(client, task.task_id, "running")
        await kill(client, old)
        assert (await moved(client, task, "sh@a", abandon=True)).outcome == "completed"
        await old.restart()
        assert (await late_result(client, task.task_id)).late.state == "interrupted"
