"""`laptop` hands work over to `hub`, which runs it itself or on `far`."""

import asyncio
import json

import pytest

from covey.errors import (
    InvalidArgument,
    NotFound,
    PermissionDenied,
    TaskIdConflict,
    Unavailable,
    UnknownWorker,
    WrongState,
)
from covey.plans import parse_plan
from tests.agents.acp import scripts
from tests.agents.acp.test_approvals import asking
from tests.cluster import until, until_linked, until_task
from tests.dashboard.browser import Tab, link_for
from tests.handover.kit import stored, until_passed, until_stored
from tests.http.web import Web, first, with_http
from tests.landing.kit import AUTHOR, App, states, work
from tests.reviews.parts import until_asked
from tests.tools.agent import over_http, said
from tests.worktrees.repos import SANDBOXED_SH

TESTER = SANDBOXED_SH | {"concurrency": 1}


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(
        hub={"workers": {"author": AUTHOR, "private": SANDBOXED_SH | {"peers": False}}},
        laptop=with_http(workers={"own": SANDBOXED_SH, "tester": TESTER}),
        far={"workers": {"remote": AUTHOR, "tester": TESTER, "asks": asking()}},
    )


@pytest.fixture
async def me(mesh):
    async with mesh[1].client() as client:
        for peer in ("hub", "far"):
            await until_linked(client, peer)
        yield client


@pytest.fixture
def app(tmp_path):
    yield (made := App(tmp_path / "app"))
    made.require_only_green_tips()


@pytest.fixture
async def ada(mesh, request):
    """A named user whose home is the laptop."""
    async with mesh[0].client() as founder:
        user = await founder.add_user(f"ada{abs(hash(request.node.name)) % 10**6}", node="laptop")
    async with mesh[1].client(user) as client:
        yield client


def plan(name, *tasks, **top):
    return parse_plan(json.dumps({"tasks": tasks, **top}), default_id=name)


async def test_the_command_says_that_the_laptop_may_close_and_the_same_send_is_the_same_work(mesh, me):
    sent = mesh[1].covey("task", "send", "remote", "echo $RANDOM$$", "--origin", "hub", "--id", "once")
    assert sent.stdout == "once\n" and "laptop is no longer needed" in sent.stderr
    task = await me.wait("once")
    assert (task.outcome, task.origin, task.node, task.user) == ("completed", "hub", "far", "owner@laptop")
    for again in ({}, {"origin": "hub"}):
        assert (await me.run("remote", "echo $RANDOM$$", task_id="once", **again)).ended_at == task.ended_at
    for prompt, origin in [("echo other", ""), ("echo $RANDOM$$", "far"), ("echo $RANDOM$$", "laptop")]:
        with pytest.raises(TaskIdConflict):
            await me.send("remote", prompt, task_id="once", origin=origin)
    await me.run("own", "true", task_id="stays")
    with pytest.raises(TaskIdConflict, match="its origin is laptop"):
        await me.send("own", "true", task_id="stays", origin="hub")
    assert await me.output("once") == task.report and (await me.watchers.get("once")).origin == "hub"
    async with mesh[0].client() as hubs_owner:
        with pytest.raises(NotFound):
            await hubs_owner.get("once")
    needed = mesh[1].covey("task", "send", "own@laptop", "sleep 1", "--origin", "hub")
    assert "laptop is still needed" in needed.stderr


async def test_the_senders_own_workers_get_only_what_no_other_could_take_or_what_is_moved_there(me):
    tasks = [{"id": f"shared{number}", "worker": "tester", "prompt": "false"} for number in range(3)]
    tasks.append({"id": "only-here", "worker": "own", "after_any": "shared2", "prompt": "true"})
    reply = await me.send_plan(plan("spared", *tasks), origin="hub")
    assert [task.needs_root for task in reply.tasks] == [False, False, False, True]
    assert [(await me.wait(task.task_id)).node for task in reply.tasks] == ["far", "far", "far", "laptop"]
    await me.retry("shared0", on="tester@laptop")
    assert ((moved := await me.wait("shared0")).node, moved.reason_code) == ("laptop", "exit_status")


async def test_a_refusal_leaves_the_id_free_and_closed_workers_stay_closed(me):
    for worker, origin, refusal in [
        ("nobody-has-this", "hub", UnknownWorker),
        ("private@hub", "hub", PermissionDenied),
        ("author", "hbu", NotFound),
    ]:
        with pytest.raises(refusal):
            await me.send(worker, "true", task_id="refused", origin=origin)
    assert (await me.run("own", "true", task_id="refused")).origin == "laptop"


async def test_work_goes_to_the_origin_of_what_it_builds_on_and_a_mix_is_refused(me, app):
    app.write({"draft": "unsaved\n"})
    one = await me.run("remote", work("cp draft kept"), origin="hub", dirty=True, repository=app.path)
    assert one.worktree.delivered and one.verification.label == "verified" and app.read(one, "kept") == "unsaved"
    assert b"+unsaved" in await me.worktrees.diff(one.task_id[:14])
    after = await me.run("author", work("cp kept again"), base=one.task_id, repository=app.path)
    followed = await me.run("", work("touch more"), follows=one.task_id, repository=app.path)
    assert (after.origin, followed.origin, followed.node) == ("hub", "hub", "far")
    assert app.read(after, "again") == "unsaved" and "more" in app.files(followed.worktree.branch)
    assert {task.task_id for task in (await me.tree(one.task_id)).tasks} >= {one.task_id, after.task_id}
    here = await me.run("own", "true")
    for options in ({"after": [one.task_id, here.task_id]}, {"after": [here.task_id], "origin": "hub"}):
        with pytest.raises(InvalidArgument, match=f"{here.task_id} is on laptop"):
            await me.send("author", "true", **options)


async def test_lists_have_each_task_once_and_in_order_across_pages(ada):
    places = [("own", ""), ("author", "hub"), ("author", ""), ("own", "hub"), ("remote", "far"), ("author", "hub")]
    sent = [(await ada.run(worker, "echo", origin=origin)).task_id for worker, origin in places]
    for size in (1, 2, 50):
        listed, token = [], ""
        while (page := await ada.list_tasks(page_size=size, page_token=token)) and not page.unreachable:
            listed += [task.task_id for task in page.tasks]
            if not (token := page.next_page_token):
                break
        assert listed == sent[::-1]
    open_ones = [await ada.send("own", "sleep 60", origin="hub"), await ada.send("author", "sleep 60")]
    for task in open_ones:
        await until_task(ada, task.task_id, "running")
    status = await ada.status()
    assert dict(status.open_tasks) == {"running": 2} and len(status.recent) == 8
    for task in open_ones:
        await ada.cancel(task.task_id)
        assert (await ada.wait(task.task_id)).state == "cancelled"


async def test_a_plan_is_cancelled_and_retried_from_its_sender_and_its_ids_meet_no_others(me):
    await me.run("own", "true", task_id="gate")
    gate = 'test -e "$COVEY_SESSION_DIR/seen" || { touch "$COVEY_SESSION_DIR/seen"; echo begun; sleep 60; }'
    tasks = [
        {"id": "gate", "worker": "remote", "prompt": gate},
        {"id": "then", "worker": "remote", "after": "gate", "prompt": "echo"},
    ]
    reply = await me.send_plan(plan("night", *tasks, origin="hub"))
    assert reply.prefix == "night/" and not (await me.send_plan(plan("night", *tasks))).added
    await me.output_page("night/gate", wait=True)
    await me.plans.cancel("night")
    assert dict((await me.plans.wait("night")).counts) == {"cancelled": 2}
    await me.plans.retry("night")
    assert (await me.plans.wait("night")).succeeded and "night" in [
        each.plan_id for each in (await me.plans.list()).plans
    ]

    async def is_told():
        return "Plan night has completed" in [each.title for each in (await me.watchers.notifications()).notifications]

    await until(me, is_told)
    with pytest.raises(TaskIdConflict):
        await me.send("own", "true", task_id="night/then")


async def test_a_retry_brings_back_what_failed_with_it_under_another_hand_over(me):
    once = 'test -e "$COVEY_SESSION_DIR/seen" || { touch "$COVEY_SESSION_DIR/seen"; exit 1; }'
    flaky = await me.run("remote", once, origin="hub")
    assert (await me.run("remote", "echo", task_id="behind", after=[flaky.task_id])).reason_code == "dependency_failed"
    await me.retry(flaky.task_id)
    assert (await me.wait("behind")).outcome == "completed"


async def test_the_sender_answers_a_review_and_a_conflict_is_repaired_on_a_third_node(me, app):
    prompt = work("echo theirs >> list", "Add theirs", "sed -i '/^[<=>]/d' list")
    sent = await me.send("remote", prompt, review="me", land=True, origin="hub", repository=app.path)
    asked = await until_asked(me, sent.task_id)
    assert [each.task_id for each in (await me.status()).attention] == [sent.task_id]
    app.commit({"list": "start\nmine\n"})
    await me.approve(sent.task_id, asked.request_id)

    async def repair():
        return next((each for each in (await me.status()).attention if each.task_id != sent.task_id), None)

    asked = await until(me, repair)
    await me.approve(asked.task_id, asked.request_id)
    assert states(await me.landings.wait([sent.task_id])) == {sent.task_id: "landed"}
    assert (app.path / "list").read_text().split() == ["start", "mine", "theirs"] and app.git("branch") == "* main"
    while [each for each in (await me.worktrees.list()).checkouts if each.base.path == str(app.path)]:
        await asyncio.sleep(0.05)


async def test_a_named_users_command_moves_their_branch(mesh, ada, app):
    await ada.send("remote", work("touch hers"), task_id="hers", land=True, origin="hub", repository=app.path)

    async def is_due():
        return any(each.action == "covey land --into main" for each in (await ada.status()).attention)

    await until(ada, is_due)
    queue = (await ada.landings.land([], repository=app.path)).queues[0]
    assert states(await ada.landings.wait(queue_id=queue.id)) == {"hers": "landed"} and app.files() == {"hers"}


async def test_the_default_origin_takes_a_users_work_but_no_turns_and_a_profile_is_not_shed_in_silence(mesh, me, app):
    profile = {"name": "mine", "command": ["true"], "repository": str(app.path), "roles": ["coder"]}
    await me.configure({"tasks.default_origin": "hub", "task_acceptance": {"enabled": True, "profiles": [profile]}})
    try:
        assert (await me.run("author", "true")).origin == "hub"
        assert (await me.run("author", "true", origin="laptop")).origin == "laptop"
        parent = await me.run(
            "own", "covey task send author true --id child; covey task send author true --origin hub 2>&1; true"
        )
        assert parent.origin == (await me.get("child")).origin == "laptop" and "only the user may hand" in parent.report
        with pytest.raises(WrongState, match="profile mine of laptop guards main"):
            await me.send("author", "true", land=True, repository=app.path)
    finally:
        await me.configure({"tasks.default_origin": None, "task_acceptance": None})


async def test_candidates_checks_and_the_dashboard_of_handed_over_work_are_read_at_the_sender(mesh, me, app):
    task = await me.run("remote", work("date +%N >best"), best_of=2, origin="hub", repository=app.path)
    assert task.worktree.delivered and app.git("branch", "--format=%(refname:short)").split() == [
        task.worktree.branch,
        "main",
    ]
    assert (await me.get(task.candidates[0].task_id)).node == "far"
    (decision,) = await me.checks.decisions(task.task_id)
    assert (decision.node, await me.checks.output(decision.id, decision.checks[0].name)) == ("hub", b"")
    async with (tab := Tab(mesh[1])).session:
        await tab.get(await link_for(me))
        for page in (await tab.page(""), await tab.page("tasks"), await tab.page("task", id=task.task_id)):
            assert task.task_id in page


async def test_a_child_on_a_third_node_acts_for_the_user_and_is_in_the_senders_tree(me):
    parent = await me.run("author", "covey task send remote echo --id grandchild", origin="hub")
    assert (await me.wait("grandchild")).user == "owner@laptop"
    assert [task.task_id for task in (await me.tree(parent.task_id)).tasks] == [parent.task_id, "grandchild"]


async def test_a_request_on_a_third_node_is_answered_at_the_sender_and_streams_and_tools_follow_it(mesh, me):
    async with mesh[0].client() as founder:
        user = await founder.add_user("eve", node="laptop")
    web = Web(mesh[1], user.token)
    async with mesh[1].client(user) as eve, web.events("/v1/events") as of_all, over_http(mesh[1], user.token) as agent:
        await first(of_all, "ready")
        await eve.send("asks", "Clean up.", task_id="asker", origin="hub")
        (asked,) = await scripts.until_asked(eve, "asker")
        assert asked in (await eve.status()).attention and "asker" in await said(agent, "task_status")
        await first(of_all, "missed")
        async with web.events("/v1/tasks/asker/events") as of_one:
            await first(of_one, "task", state="running")
            await eve.approve("asker", asked.request_id)
            assert (await first(of_one, "output")).data["text"].startswith("allow_once")
            await first(of_one, "end", state="completed", node="far")
        await first(of_all, "task", task_id="asker", state="completed")
        await said(agent, "delegate", worker="remote", prompt="echo later", task_id="next", after=["asker"])
        assert "Summary: later" in await said(agent, "wait_for_tasks", task_ids=["next"])
        assert "later" in await said(agent, "read_report", task_id="next") and (await eve.get("next")).origin == "hub"


async def test_a_retry_right_after_a_cancel_is_not_stopped_by_that_cancels_revocation(me):
    await me.send("remote", "echo begun; sleep 2", task_id="again", origin="hub")
    await until_task(me, "again", "running")
    await me.cancel("again")
    await me.wait("again")
    await me.retry("again")
    assert (await me.wait("again")).outcome == "completed"


async def test_while_the_origin_is_down_nothing_runs_in_its_place_and_lists_say_so(mesh, me, app):
    task = await me.run("author", "true", origin="hub")
    tasks = [{"id": "stray", "worker": "remote", "land": True, "prompt": "sleep 600"}]
    tasks.append({"id": "kept", "worker": "author", "after_any": "stray", "prompt": "echo"})
    await me.send_plan(plan("unwanted", *tasks), origin="hub", repository=app.path)
    await until_task(me, "stray", "running")
    mesh[0].kill()
    await until_linked(me, "hub", connected=False)
    try:
        with pytest.raises(Unavailable, match="The cancel is stored"):
            await me.plans.cancel("unwanted")
        await until_stored(mesh[2], "SELECT state FROM tasks WHERE task_id = 'stray'", "cancelled")
        for call in (me.get(task.task_id), me.send("own", "true", task_id="unsent", origin="hub")):
            with pytest.raises(Unavailable, match="origin hub is not reachable"):
                await call
        assert (await me.list_tasks()).unreachable == (await me.landings.list()).unreachable == ["hub"]
        assert "hub is unreachable" in mesh[1].covey("status").stdout
        assert (await me.run("own", "true", task_id="unsent")).origin == "laptop"
        assert states(await app.land(me, app.branch("by-hand", {"mine": ""}))) == {"by-hand": "landed"}
    finally:
        await asyncio.to_thread(mesh[0].start)
    await until_linked(me, "hub")
    assert (await me.plans.wait("unwanted")).counts["cancelled"] and app.files() == {"mine"}
    await until_stored(mesh[1], "SELECT state FROM handovers WHERE name = 'unwanted'", "cancelled")


async def test_work_goes_on_overnight_and_lands_on_what_the_user_has_done_meanwhile(mesh, me, app):
    hub, laptop, _ = mesh
    async with hub.client() as hubs_owner:
        await hubs_owner.pause_worker("author")
        tasks = [
            {"id": "n1", "worker": "author", "prompt": work("touch n1")},
            {"id": "n2", "worker": "remote", "after": "n1", "prompt": work("cp n1 n2")},
            {
                "id": "n3",
                "worker": "remote",
                "after": "n2",
                "land": False,
                "worktree": True,
                "prompt": work("touch n3"),
            },
        ]
        await me.send_plan(
            plan("nightly", *tasks, defaults={"worktree": True}), land=True, origin="hub", repository=app.path
        )
        laptop.kill()
        await hubs_owner.resume_worker("author")
    await until_passed(hub, 2)
    assert stored(hub, "SELECT count(*) FROM notifications WHERE instr(record, 'nightly')") == [(0,)]
    mine = app.commit({"mine": ""})
    app.write({"n1": "in the way"})
    await asyncio.to_thread(laptop.start)

    async def is_obstructed():
        return any("n1" in each.text and each.kind == "landing" for each in (await me.status()).attention)

    await until(me, is_obstructed)
    assert app.git("rev-parse", "main") == mine and (app.path / "n1").read_text() == "in the way"
    (app.path / "n1").unlink()
    assert (await me.plans.wait("nightly")).succeeded and app.files() == {"mine", "n1", "n2"}
    kept = (await me.get("n3")).worktree.branch
    assert app.git("branch", "--format=%(refname:short)").split() == [kept, "main"]


async def test_a_restored_sender_finds_what_it_has_handed_over_since_and_runs_none_of_it_again(mesh, me, app, tmp_path):
    laptop = mesh[1]
    await me.run("own", "true", task_id="taken")
    assert (await asyncio.to_thread(laptop.covey, "backup", tmp_path / "copy")).returncode == 0
    late = plan("late", {"id": "taken", "worker": "author", "review": "me", "prompt": work("touch late")})
    single = await me.run("remote", "echo $$", task_id="single", origin="far")
    await me.send_plan(late, land=True, origin="hub", repository=app.path)
    asked = await until_asked(me, "late/taken")
    laptop.kill()
    assert (await asyncio.to_thread(laptop.covey, "restore", tmp_path / "copy", "--replace")).returncode == 0
    await laptop.restart()
    again = await me.run("remote", "echo $$", task_id="single")
    assert (again.origin, again.ended_at) == ("far", single.ended_at)
    assert not (await me.send_plan(late, land=True, repository=app.path)).added
    await me.approve("late/taken", asked.request_id)
    assert (await me.plans.wait("late")).succeeded and app.files() == {"late"}
    assert "far has work of yours" in [each.title for each in (await me.watchers.notifications()).notifications]


async def test_the_sender_tells_of_open_work_that_a_restored_origin_has_lost(mesh, me, tmp_path):
    far = mesh[2]
    assert (await asyncio.to_thread(far.covey, "backup", tmp_path / "copy")).returncode == 0
    await me.send("remote", "sleep 60", task_id="lost", origin="far")
    far.kill()
    assert (await asyncio.to_thread(far.covey, "restore", tmp_path / "copy", "--replace")).returncode == 0
    await far.restart()

    async def told():
        return [each.text for each in (await me.watchers.notifications()).notifications if "lacks" in each.title]

    (text,) = await until(me, told)
    assert text.startswith("task lost: ")


async def test_the_removal_of_an_origin_frees_its_ids_and_is_told(mesh, me):
    await me.run("remote", "true", task_id="orphan", origin="far")
    async with mesh[0].client() as founder:
        await founder.remove_peer("far")

    async def is_told():
        return "The origin far is gone" in [each.title for each in (await me.watchers.notifications()).notifications]

    await until(me, is_told)
    assert (
        not (await me.list_tasks()).unreachable and (await me.run("own", "true", task_id="orphan")).origin == "laptop"
    )
