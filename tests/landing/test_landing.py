import asyncio
import json

import pytest

from covey.errors import InvalidArgument, NotFound, WrongState
from covey.landings import to_land
from covey.plans import parse_plan
from tests.cluster import until
from tests.dashboard.browser import Tab, link_for
from tests.http.web import with_http
from tests.landing.kit import AUTHOR, FILES, App, states, until_entry, work


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(a=with_http(workers={"author": AUTHOR}), b={"workers": {"far": AUTHOR}})


async def test_each_task_is_one_commit_of_the_users_and_its_branch_and_checkout_go(owner, app):
    await asyncio.gather(
        app.done(owner, "one", "touch 1; git add 1; git commit -qm a; touch 11", summary="Add one"),
        app.done(owner, "two", "touch 2", "far@b", summary="Add two"),
    )
    app.commit({"mine": ""})
    listed = await app.land(owner, "one", "two")
    assert states(listed) == {"one": "landed", "two": "landed"} and listed.queues[0].test_runs == 1
    log = app.git("log", "-2", "--format=%s|%an|%ce|%(trailers:key=Covey-Task,valueonly,separator=)").split("\n")
    assert log == ["Add two|Ann|ann@example.com|two", "Add one|Ann|ann@example.com|one"]
    assert app.files() == {"1", "11", "2", "mine"} and (app.path / "2").exists() and not app.git("status", "-s")
    assert app.git("branch", "--format=%(refname:short)") == "main"

    async def are_pruned():
        return not {"one", "two"} & {each.task_id for each in (await owner.worktrees.list()).checkouts}

    while not await are_pruned():
        await asyncio.sleep(0.05)
    tip = app.git("rev-parse", "main")
    assert states(await app.land(owner, "one")) == {"one": "landed"} and app.git("rev-parse", "main") == tip


async def test_a_task_after_work_that_has_landed_starts_at_what_became_of_that(owner, app):
    await app.done(owner, "listed", "echo first >> list")
    await app.land(owner, "listed")
    head = app.commit({"list": "start\nreworded\n"})
    task = await app.done(owner, "after-listed", "touch more", after=["listed"])
    assert (task.worktree.base, task.notices) == (head, [])


async def test_of_twenty_branches_with_one_bad_the_rest_land_in_at_most_eight_runs(mesh, owner, app):
    names = [app.branch(f"b{number}", {"bad" if number == 13 else f"f{number}": ""}) for number in range(20)]
    ran = mesh[0].covey("land", *names, "--into", "main", "--wait", "--json", cwd=app.path)
    listed = json.loads(ran.stdout)
    assert ran.returncode == 1 and listed["queues"][0]["test_runs"] <= 8 and len(app.files()) == 19
    assert [entry["name"] for entry in listed["landings"] if entry["state"] != "landed"] == ["b13"]
    assert "b13 was left out of main" in mesh[0].covey("status").stdout
    assert "left_out" in mesh[0].covey("land", "list").stdout
    async with (tab := Tab(mesh[0])).session:
        await tab.get(await link_for(owner))
        assert "b13 was left out of main" in (page := await tab.page("")) and app.git("rev-parse", "main")[:12] in page
        await tab.post("landing/cancel", name="b13", queue=str(listed["queues"][0]["id"]))
    assert "b13" not in mesh[0].covey("status").stdout


async def test_two_that_fail_together_never_both_land_and_what_builds_on_the_loser_is_left_out(owner, app):
    await asyncio.gather(app.done(owner, "ex", "touch x"), app.done(owner, "why", "touch y", repair="false"))
    await app.done(owner, "on-why", "touch z", after=["why"])
    listed = await app.land(owner, "ex", "on-why", "why")
    assert states(listed) == {"ex": "landed", "why": "left_out", "on-why": "left_out"} and app.files() == {"x"}
    assert "builds on why" in listed.landings[1].reason


@pytest.mark.parametrize("worker", ["author", "far@b"])
async def test_a_conflict_goes_back_to_its_session_on_the_new_base(owner, app, worker):
    names = [f"{worker[0]}{number}" for number in range(3)]
    repair = "grep -q 'conflicts with main in list' \"$COVEY_SESSION_DIR/told\" && sed -i '/^[<=>]/d' list"
    await asyncio.gather(*(app.done(owner, name, f"echo {name} >>list", worker, repair=repair) for name in names))
    listed = await app.land(owner, *names)
    assert [(entry.state, entry.rounds) for entry in listed.landings] == [("landed", 0), ("landed", 1), ("landed", 1)]
    assert (app.path / "list").read_text().split() == ["start", *names]
    assert app.git("rev-list", "--count", "main") == "4" and app.git("branch", "--format=%(refname:short)") == "main"


async def test_what_a_task_builds_on_lands_first_as_commits_of_its_own(owner, app):
    await app.done(owner, "low", "echo low >>list", summary="Low")
    await owner.run("author", "true", task_id="between", after=["low"])
    await app.done(owner, "mid", "echo mid >>list", "far@b", summary="Mid", after=["between"])
    await owner.run("author", "echo half >>list; exit 1", task_id="half", base="mid", repository=app.path)
    await app.done(owner, "high", "echo high >>list", summary="High", base="half", after_any=["half"])
    listed = await app.land(owner, "high")
    assert states(listed) == {"high": "landed"} and listed.queues[0].test_runs == 1
    assert app.git("log", "-3", "--format=%s").split() == ["High", "Mid", "Low"]
    assert (app.path / "list").read_text().split() == ["start", "low", "mid", "half", "high"]


async def test_work_that_changes_nothing_or_was_merged_by_hand_lands_as_no_commit(owner, app):
    by_hand = await app.done(owner, "by-hand", "echo theirs >>list")
    await app.done(owner, "idle", "true")
    app.git("merge", "-q", by_hand.worktree.branch)
    app.commit({"list": "start\nreworded\n"})
    tip, listed = app.git("rev-parse", "main"), await app.land(owner, "by-hand", "idle")
    assert set(states(listed).values()) == {"landed"} and not listed.queues[0].test_runs
    assert app.git("branch", "--format=%(objectname)") == tip


async def test_a_cancelled_plan_lands_nothing_more_and_its_retry_lands_the_rest(owner, app):
    app.write({"held": "mine"})
    plan = parse_plan(json.dumps([{"id": "held", "worker": "author", "prompt": work("touch held")}]), default_id="p")
    await owner.send_plan(plan, land=True, repository=app.path)
    await until_entry(owner, "held", lambda entry: entry.state == "passed" and entry.reason)
    (row,) = (await owner.plans.wait("p", timeout_s=0.01)).rows
    assert (row.landing, row.needs.action) == ("passed", "covey land --into main")
    assert dict((await owner.plans.cancel("p")).landings) == {"left_out": 1}
    (app.path / "held").unlink()
    await owner.plans.retry("p")
    assert (await owner.plans.wait("p")).succeeded and app.files() == {"held"}


async def test_a_nodes_profile_for_the_repository_must_pass_too(mesh, owner, app):
    profile = {"name": "own", "command": ["test ! -e unwanted"], "repository": str(app.path), "roles": ["tester"]}
    await owner.configure({"task_acceptance": {"enabled": True, "profiles": [profile]}})
    listed = await app.land(owner, app.branch("unwanted", {"unwanted": ""}), app.branch("wanted", {"wanted": ""}))
    await owner.configure({"task_acceptance": None})
    assert states(listed) == {"unwanted": "left_out", "wanted": "landed"} and "own: " in listed.landings[0].reason


async def test_a_follow_up_lands_after_the_work_that_it_changes(owner, app):
    await app.done(owner, "draft", "echo draft >>list")
    await owner.landings.land(["draft"], repository=app.path)
    await owner.follow_up("draft", work("sed -i s/draft/final/ list"), task_id="final", land=True, repository=app.path)
    listed = await owner.landings.wait(["draft", "final"])
    assert [(entry.state, entry.rounds) for entry in listed.landings] == [("landed", 0)] * 2
    assert (app.path / "list").read_text() == "start\nfinal\n"


async def test_uncommitted_work_is_never_touched_and_a_commit_meanwhile_is_tested_with_it(owner, app):
    app.git("config", "merge.autoStash", "true")
    await owner.landings.land([app.branch("in-the-way", {"list": "theirs\n", "y": ""})], repository=app.path)
    await owner.landings.wait(["in-the-way"])
    app.git("reset", "-q", "--hard", "HEAD~")
    app.branch("again", {"list": "theirs\n", "y": ""})
    app.write({"list": "mine\n"})
    await owner.landings.land(["again"], repository=app.path)
    entry = await until_entry(owner, "again", lambda entry: entry.state == "passed" and entry.reason)
    assert "would be overwritten" in entry.reason and "list" in entry.reason
    assert (app.path / "list").read_text() == "mine\n" and not app.git("stash", "list")
    assert any("would be overwritten" in need.text for need in (await owner.status()).attention)

    app.write({"x": ""})
    app.git("add", "x")
    app.git("commit", "-qm", "Mine")
    assert states(await owner.landings.wait(["again"])) == {"again": "left_out"} and app.files() == {"x"}


async def test_a_branch_that_fails_by_itself_is_blamed_and_what_mends_it_lands(owner, tmp_path):
    app = App(tmp_path / "red", FILES | {"check.sh": "test -e fix\n"})
    listed = await app.land(owner, app.branch("harmless", {"f": ""}))
    assert "main fails its checks by itself" in listed.landings[0].reason
    assert set(states(await app.land(owner, "harmless", app.branch("fix", {"fix": ""}))).values()) == {"landed"}


async def test_for_a_named_user_the_command_moves_the_branch_and_pushes(mesh, owner, app, tmp_path):
    user, before = await owner.add_user("ann"), app.git("rev-parse", "main")
    app.git("clone", "-q", "--bare", ".", tmp_path / "remote")
    app.git("remote", "add", "up", tmp_path / "remote")
    async with mesh[1].client(user) as ann:
        for name in ("first", "second"):
            await ann.send("far@b", work(f"touch {name}"), task_id=name, land=True, repository=app.path)
            entry = await until_entry(ann, name, lambda entry: entry.state == "passed")
    assert "covey land --into main" in entry.reason and app.git("rev-parse", "main") == before
    assert not (await owner.landings.list(["first"])).landings
    app.commit({"mine": ""})
    ran = mesh[0].covey("land", "--push", "up", cwd=app.path, env={"COVEY_CREDENTIAL": user.credential})
    assert ran.returncode == 0, ran.stderr
    assert app.files("up/main") == app.files() == {"first", "second", "mine"}


async def test_a_plan_lands_and_its_table_tells_the_morning(mesh, owner, app, tmp_path):
    flag = 'test -e "$COVEY_SESSION_DIR/tried" || { touch "$COVEY_SESSION_DIR/tried"; exit 1; }'
    tasks = [
        {"id": "base", "prompt": work("touch base")},
        {"id": "top", "prompt": work("cp base top || exit 1"), "after": "base", "worker": "far@b"},
        {"id": "flaky", "prompt": work(f"{flag}; touch flaky")},
    ]
    (tmp_path / "evening.json").write_text(json.dumps({"defaults": {"worker": "author"}, "tasks": tasks}))
    ran = mesh[0].covey("plan", "send", tmp_path / "evening.json", "--land", "--wait", cwd=app.path)
    assert ran.returncode == 1 and app.files() == {"base", "top"}, ran.stderr
    rows = {line.split()[0]: line for line in mesh[0].covey("plan", "show", "evening").stdout.splitlines()}
    assert "landed" in rows["top"] and app.git("rev-parse", "--short=12", "main") in rows["top"]
    assert "covey task retry flaky" in rows["flaky"]

    await owner.plans.retry("evening")
    assert (await owner.plans.wait("evening")).succeeded and app.files() == {"base", "top", "flaky"}

    async def notified():
        told = [each for each in (await owner.watchers.notifications()).notifications if each.plan_id == "evening"]
        return told[1:] and told

    last, first = await until(owner, notified)
    assert "2 landed, 1 left out" in first.text and "covey task retry flaky" in first.text
    assert (
        last.title == "Plan evening has landed"
        and f"flaky: landed, verified, {app.git('rev-parse', 'main')[:12]}" in last.text
    )


@pytest.mark.parametrize(
    ("keys", "landing"),
    [
        (["", "review: me", "best_of: 2", "base: main"], [0, 1, 2, 3]),
        (["", "land: false", "worktree: false", "land: true"], [0, 3]),
        (["", "worktree: true", "review: me", "worktree: true, land: false"], [1, 2]),
    ],
)
def test_a_plan_lands_whole_unless_its_file_says_otherwise(keys, landing):
    text = "".join(f"- {{id: {number}, prompt: x, {more}}}\n" for number, more in enumerate(keys))
    assert [int(task.task_id) for task in to_land(parse_plan(text, default_id="p"))] == landing


async def test_what_cannot_land_is_refused_with_the_cause(mesh, owner, app, tmp_path):
    bare = App(tmp_path / "bare", {"a": ""})
    with pytest.raises(WrongState) as refusal:
        await owner.send("author", "true", land=True, repository=bare.path)
    assert "covey init" in refusal.value.remedy
    await bare.done(owner, "elsewhere", "touch e")
    await owner.run("author", "exit 1", task_id="broken", **app.worktree)
    for name, error in (("elsewhere", InvalidArgument), ("broken", WrongState), ("unknown", NotFound)):
        with pytest.raises(error, match=name):
            await owner.landings.land([name], repository=app.path)
    for command in ("land main", "task send author true --land"):
        task = await owner.run("author", f"covey {command} 2>&1", **app.worktree)
        assert "only the user" in task.report


async def test_kills_at_any_point_land_each_entry_once(cluster, app):
    node = cluster.node(workers={"author": AUTHOR})
    async with node.client() as owner:
        names = [f"k{number}" for number in range(4)]
        await asyncio.gather(*(app.done(owner, name, f"touch {name}") for name in names))
        # The last kill comes from git itself, when the branch has moved and the node has not heard.
        (app.path / ".git/info/attributes").write_text("k3 filter=kill\n")
        await owner.landings.land(names[:2], repository=app.path)
        await node.restart()
        await until_entry(owner, "k1", lambda entry: entry.state != "queued")
        await node.restart()
        await owner.landings.wait(names[:2])
        app.git("config", "filter.kill.smudge", f"kill -9 {node.process.pid}; cat")
        await owner.landings.land(names[2:], repository=app.path)
        await asyncio.to_thread(node.process.wait, 60)
        await node.restart()
        assert set(states(await owner.landings.wait(names)).values()) == {"landed"}
    assert app.git("log", "--reverse", "--format=%(trailers:key=Covey-Task,valueonly)").split() == names
