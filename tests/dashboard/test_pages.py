"""The dashboard over plain HTTP: signing in, its guards, and what each user sees and does."""

import json
import re
import uuid

import pytest

from covey import errors
from tests.agents.acp.scripts import said, until_asked
from tests.agents.acp.test_approvals import asking
from tests.cluster import SH, python_worker, until, until_task
from tests.dashboard.browser import ORDER, link_for, text_of
from tests.http.web import with_http
from tests.worktrees.repos import Repo

HOSTILE = """<script>alert(1)</script>"'><img src=x onerror=alert(1)>{{7*7}}"""


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {"sh": SH, "echo": python_worker("echo", role="parrot"), "py": python_worker("script")}
    return shared_cluster.mesh(
        a=with_http(workers=workers), b=with_http(workers=workers | {"asks": asking() | {"users": ["*"]}})
    )


@pytest.fixture
async def owner(mesh):
    async with mesh[0].client() as client:
        yield client


@pytest.fixture
async def user(owner):
    return await owner.add_user(f"u{uuid.uuid4().hex[:8]}")


@pytest.fixture
async def covey(mesh, user):
    async with mesh[0].client(user) as client:
        yield client


@pytest.fixture
async def mine(mesh, tab, user):
    signed_in = tab(mesh[0])
    await signed_in.sign_in(user.token)
    return signed_in


@pytest.fixture
async def owners(mesh, tab, owner):
    signed_in = tab(mesh[0])
    await signed_in.get(await link_for(owner))
    return signed_in


async def test_the_commands_link_signs_one_browser_in(mesh, tab):
    link = json.loads(mesh[0].covey("dashboard", "--json").stdout)["url"]
    first, second = tab(mesh[0]), tab(mesh[0])
    assert (await first.request("HEAD", link)).status == 405
    cookie = (await first.get(link)).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and "cvy_" not in cookie
    assert "owner@a" in await first.page("")
    assert "was used before" in (await second.get(link)).text
    assert (await second.get("tasks")).headers["Location"] == "/ui/sign-in?next=%2Fui%2Ftasks"


async def test_a_turn_gets_no_link_and_cannot_sign_in(mesh, covey):
    script = f"""
        import aiohttp
        from google.protobuf.empty_pb2 import Empty
        from covey.v1.dashboard_pb2 import SignInLink
        async with aiohttp.request(
            "POST", "http://{mesh[0].listen["http"]}/ui/sign-in", data={{"token": turn.credential}}
        ) as response:
            try:
                await covey.call("MakeSignInLink", Empty(), SignInLink)
            except errors.PermissionDenied:
                return f"{{response.status}} {{len(response.cookies)}} refused"
    """
    assert (await covey.run("py@a", script)).report == "401 0 refused"


async def test_a_node_without_http_says_how_to_get_a_dashboard(cluster):
    async with cluster.node().client() as client:
        with pytest.raises(errors.WrongState, match=r"listen\.http is off"):
            await link_for(client)


@pytest.mark.parametrize(
    ("back", "place"),
    [("/ui/tasks?state=open", "/ui/tasks?state=open"), ("//example.invalid/ui/", "/ui/"), ("/ui/\r\nX: y", "/ui/")],
)
async def test_signing_in_leads_only_to_a_page_of_the_dashboard(mesh, tab, user, back, place):
    assert (await tab(mesh[0]).sign_in(f" {user.credential}\n", next=back)).headers["Location"] == place


async def test_the_cookie_opens_no_api_and_a_bearer_token_no_page(mesh, tab, mine, user):
    cookie = {"Cookie": "; ".join(f"{c.key}={c.value}" for c in mine.session.cookie_jar)}
    assert (await tab(mesh[0]).request("GET", "", headers=cookie)).status == 200
    assert (await mine.request("GET", f"{mine.origin}/v1/GetStatus", headers=cookie)).status == 401
    assert (await tab(mesh[0]).request("GET", "", headers={"Authorization": f"Bearer {user.token}"})).status == 303


async def test_signing_out_ends_the_session_on_the_node(mine):
    await mine.post("sign-out")
    assert (await mine.get("")).headers["Location"] == "/ui/sign-in"


async def test_a_removed_users_pages_and_stream_end(mine, owner, user):
    async with mine.session.get(f"{mine.origin}/ui/changes") as stream:
        assert await stream.content.readline() == b"data: changed\n"
        await owner.remove_user(user.name)
        await stream.read()
    assert (await mine.get("")).status == 303


@pytest.mark.parametrize(
    "forged",
    [
        {"csrf": ""},
        {"csrf": "é"},
        {"headers": {"Origin": "http://127.0.0.1:1"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
    ],
)
async def test_a_form_from_elsewhere_changes_nothing(mine, covey, forged):
    answer = await mine.post("task/send", worker="echo", prompt="hello", **forged)
    assert answer.refusal == (403, "permission_denied")
    assert not (await covey.status()).recent


async def test_a_request_drawn_for_another_user_is_served_for_no_one(mine, owners, covey):
    other = {"for": re.search(r'data-drawn-for="(\w+)"', await owners.page(""))[1]}
    assert (await mine.post("task/send", worker="echo", prompt="draft", **other)).refusal == (403, "permission_denied")
    assert not (await covey.status()).recent
    for path in ("", "tasks", "changes", "task/report"):
        answer = await mine.get(path, **other)
        assert answer.status == 403 and "Someone else has signed in" in answer.text
    assert await owners.page("tasks", **other)


async def test_a_form_sent_twice_is_one_task_and_its_line_breaks_suit_a_shell(mine, covey):
    for _ in range(2):
        answer = await mine.post("task/send", key="once", worker="sh@b", prompt="echo one\r\necho two\r\n")
        assert answer.ok == {"location": "/ui/task?id=once"}
    assert (await covey.wait("once")).report.split("\n")[:2] == ["one", "two"]
    assert len((await covey.status()).recent) == 1


async def test_a_task_for_a_role_is_sent_with_a_priority_and_shows_its_place_in_the_queue(mesh, mine, covey):
    assert '<option value="parrot">' in await mine.page("send")
    async with mesh[0].client() as a, mesh[1].client() as b:
        for owner in (a, b):
            await owner.pause_worker("echo")
        assert (await mine.post("task/send", key="low", worker="parrot", prompt="hi", priority="-2")).ok
        await covey.send("parrot", "hi", task_id="ahead")
        shown = text_of(await mine.page("task", id="low"))
        for owner in (a, b):
            await owner.resume_worker("echo")
    assert "Worker parrot Place in the queue 2 Priority -2" in shown and "echo@a is paused" in shown
    assert [(await covey.wait(name)).outcome for name in ("ahead", "low")] == ["completed"] * 2


async def test_text_stays_text_on_every_page_under_a_strict_policy(owners, owner):
    task = await owner.run("echo@b", f"{HOSTILE}\nEVIDENCE:\n- {HOSTILE}\nNEXT:\n- {HOSTILE}", type=HOSTILE)
    await owner.run("echo@b", HOSTILE, after=[task.task_id])
    await owner.items.add(HOSTILE, description=HOSTILE)
    order = await owner.orders.add(ORDER.replace("Count", HOSTILE), "sh", commands_only=True)
    run = await owner.orders.wait((await owner.orders.start(order.id)).id)
    pages = [(path, {}) for path in ("", "tasks", "checklist", "orders", "runs")]
    pages += [("task", {"id": task.task_id}), ("order", {"id": order.id}), ("run", {"id": run.id})]
    pages += [("task", {"id": HOSTILE}), ("audit", {"actor": HOSTILE}), ("sign-in", {"next": HOSTILE})]
    for path, query in pages:
        answer = await owners.get(path, **query)
        assert "&lt;script&gt;alert(1)" in answer.text, path
        assert not re.search(r"<script>|<img src=x|<style| style=", answer.text), path
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


async def test_another_users_task_is_like_one_that_does_not_exist(mine, owner):
    task_id = (await owner.run("echo", "a secret")).task_id
    for path in ("task", "task/report", "task/diff", "task/patch"):
        theirs, unknown = await mine.get(path, id=task_id), await mine.get(path, id="unknown")
        assert (theirs.status, theirs.text.replace(task_id, "unknown")) == (404, unknown.text)
    assert (await mine.post("task/cancel", id=task_id)).refusal == (404, "not_found")
    assert "a secret" not in await mine.page("") + await mine.page("tasks")


async def test_only_an_admin_sees_the_audit_log(mine, owners, user):
    assert (await mine.get("audit")).status == 403 and "/ui/audit" not in await mine.page("")
    assert f"user.added {user.name}" in text_of(await owners.page("audit"))


async def test_a_user_sees_their_home_through_another_node(mesh, tab, user, covey):
    await covey.run("echo@a", "kept at home", task_id="home")
    away = tab(mesh[1])
    async with mesh[1].client() as b:

        async def signed_in():
            return (await away.sign_in(user.token)).status == 303

        await until(b, signed_in)
    assert "Your home node is a" in await away.page("")
    assert "kept at home" in await away.page("task", id="home")


async def test_unmet_required_work_comes_first_and_is_retried_or_waived(mine, covey):
    script = 'if turn.number == 1: await covey.send("sh@b", "exit 1", task_id="kid", required=True)\nreturn "done"'
    await covey.send("py@a", script, task_id="parent")
    await until_task(covey, "parent", lambda task: task.attention)
    assert re.search("Needs you required work .* Waive .* Retry .* Running", text_of(await mine.page("")))
    assert (await mine.page("task", id="kid")).count('class="line child"') == 1
    assert (await mine.post("task/retry", id="kid", attempt="1")).ok
    assert (await covey.wait("kid")).attempt == 2
    assert (await mine.post("task/waive", id="kid", attempt="1")).refusal == (409, "wrong_state")
    assert (await mine.submit("task?id=kid", "task/waive")).ok
    assert (await covey.wait("parent")).outcome == "completed"


async def test_unchecked_code_says_why_and_blocked_work_is_followed_up_from_the_overview(mine, covey, tmp_path):
    repo = Repo(tmp_path / "repo")
    task = await covey.run("sh@b", "echo 'RESULT: blocked'; echo 'SUMMARY: which?'", task_id="stuck", **repo.worktree)
    for page in (await mine.page(""), await mine.page("tasks"), await mine.page("task", id="stuck")):
        assert "Unchecked: the repository has no checks" in page and task.worktree.branch in page
        assert 'class="state good">completed' not in page
    assert "Needs you blocked" in text_of(await mine.page(""))
    assert (await mine.submit("", "task/send", prompt="echo this one")).ok
    assert "Nothing needs you" in await mine.page("")


async def test_a_notification_about_code_names_its_branch_and_verification(covey, tmp_path):
    task = await covey.run("sh@b", "echo half > done; exit 1", **Repo(tmp_path / "repo").worktree)

    async def told():
        return (await covey.status()).notifications

    [notification] = await until(covey, told)
    assert notification.text.endswith(f"unchecked: {task.verification.reason}; branch {task.worktree.branch}")


async def test_an_escalation_is_marked_done_with_its_evidence(mine, covey):
    await covey.run("sh@b", "exit 1", task_id="late", due="1h")

    async def told():
        return (await covey.status()).notifications

    [notification] = await until(covey, told)
    assert notification.watcher_id in await mine.page("")
    assert notification.watcher_id in await mine.page("watchers", state="escalated")
    assert (await mine.post("watcher/done", id=notification.watcher_id, passed="12", failed="0")).ok
    assert (await covey.watchers.get("late")).evidence.passed == 12
    assert "Nothing needs you" in await mine.page("")


async def test_a_transfer_of_an_item_that_has_changed_since_is_refused(mine, covey):
    item = await covey.items.add("Review")
    assert (await mine.post("item/claim", id=item.id, owner="rook")).ok
    assert (await mine.post("item/claim", id=item.id, owner="wren")).refusal == (409, "task_already_claimed")
    assert (await mine.post("item/transfer", id=item.id, owner="wren", revision="1")).status == 409
    assert (await mine.post("item/transfer", id=item.id, owner="wren", revision="2")).ok
    assert (await covey.items.get(item.id)).owner == "wren"


async def test_an_item_is_added_claimed_moved_and_freed_by_the_forms_of_the_board(mine, covey):
    for _ in range(2):
        assert (await mine.submit("checklist", "item/add", title=" Review ", description="one\r\ntwo")).ok
    item, other = (await covey.items.list()).items
    assert (item.title, item.description) == ("Review", "one\ntwo")
    await covey.items.remove(other.id)
    for action, typed, wanted in (
        ("item/claim", {"owner": "rook"}, ("rook", "in_progress")),
        ("item/move", {"status": "blocked"}, ("rook", "blocked")),
        ("item/transfer", {"owner": ""}, ("", "blocked")),
    ):
        assert (await mine.submit("checklist", action, **typed)).ok
        item = await covey.items.get(item.id)
        assert (item.owner, item.status) == wanted


async def test_a_request_for_permission_is_denied_from_the_overview(mine, covey):
    await covey.send("asks@b", "Clean up.", task_id="clean")
    await until_asked(covey, "clean")
    assert (await mine.submit("", "task/deny")).ok
    assert said(await covey.wait("clean")) == "reject_once"


async def test_a_follow_up_goes_on_in_the_tasks_session(mine, covey):
    first = await covey.run("echo@b", "one", task_id="first")
    place = (await mine.submit("task?id=first", "task/send", prompt="two")).ok["location"]
    second = await covey.wait(place.removeprefix("/ui/task?id="))
    assert (second.follows, second.node, second.session) == ("first", "b", first.session) and "two" in second.report


async def test_an_orders_pages_offer_its_own_runs_and_nothing_that_would_be_refused(owners, owner):
    for key, text in (("twice-daily", ORDER), ("daily", ORDER.replace("cycle: 2", "cycle: 0"))):
        order = await owner.orders.add(text, "sh", commands_only=True, key=key)
        run = await owner.orders.wait((await owner.orders.start(order.id)).id)
    assert re.findall(r'id="run-(.+?)"', await owners.page("order", id=order.id)) == [run.id]
    assert run.outputs[0].state == "stale" and "output=" not in await owners.page("run", id=run.id)
    assert "task/retry" not in await owners.page("task", id=run.task_id)


async def test_an_interrupted_task_needs_the_user_until_it_is_given_up(cluster, tab):
    """More children were cut off after it than a status shows."""
    workers = {"py": python_worker("script", concurrency=8)}
    node = cluster.node(**with_http(workers=workers, delegation={"max_running_children": 6}))
    hang = "await asyncio.Event().wait()"
    async with node.client() as client:
        await client.send("py", f"for n in range(6): await covey.send('py', {hang!r}, task_id=f'k{{n}}')\n{hang}")

        async def all_run():
            return (await client.status()).open_tasks["running"] == 7

        await until(client, all_run)
    await node.restart()
    async with node.client() as client:
        await (browser := tab(node)).get(await link_for(client))
        assert [need.kind for need in (await client.status()).attention] == ["interrupted"]
        assert (await browser.submit("", "task/cancel")).ok
        assert not (await client.status()).attention


async def test_a_long_report_shows_its_end_and_downloads_whole(mine, covey):
    text = "".join(f"línea {number}\n" for number in range(5000))
    await covey.run("echo@b", text, task_id="long")
    assert "línea 4999" in await mine.page("task", id="long")
    download = await mine.get("task/report", id="long")
    assert download.text.strip() == text.strip() and download.headers["Content-Type"] == "application/octet-stream"


@pytest.mark.parametrize("query", [{"state": "asleep"}, {"pages": "-1"}, {"from": "x"}])
async def test_a_bad_address_gets_a_page_that_says_why(mine, query):
    answer = await mine.get("tasks", **query)
    assert answer.status == 400 and "Invalid argument" in answer.text


async def test_a_stream_tells_of_a_change(mine, covey):
    async with mine.session.get(f"{mine.origin}/ui/changes") as stream:
        await stream.content.readuntil(b"\n\n")
        await covey.items.add("New")
        assert await stream.content.readuntil(b"\n\n") == b"data: changed\n\n"


async def test_a_running_order_shows_its_step_and_is_stopped(owners, owner):
    order = await owner.orders.add(ORDER.replace("mkdir", "sleep 600; mkdir"), "sh", commands_only=True)
    place = (await owners.post("order/start", id=order.id, key="slow")).ok["location"].removeprefix("/ui/")
    run = await owner.orders.get_run("slow@a")
    while run.phase != "execute":
        run = await owner.orders.get_run(run.id, after_revision=run.revision, wait_s=30)
    assert re.search("Stop this run.* running execute Cycle 1 / 2", text_of(await owners.page(place)))
    assert "run=slow%40a" in await owners.page("runs") and "Stop this run" in await owners.page("orders")
    assert (await owners.post("order/stop", id=run.id)).ok
    await owner.orders.wait(run.id)
    assert "stopped by owner@a" in await owners.page(place)


async def test_the_verification_label_is_apart_from_the_state_and_outlasts_a_restart(cluster, tab, tmp_path):
    checked = {"enabled": True, "profiles": [{"name": "unit", "command": ["test -f made"]}]}
    node = cluster.node(**with_http(workers={"sh": SH | {"role": "coder"}}, task_acceptance=checked))
    async with node.client() as client:
        await client.run("sh", "touch made", task_id="made", **Repo(tmp_path / "repo").worktree)
    for restart in (False, True):
        if restart:
            await node.restart()
        async with node.client() as client:
            await (browser := tab(node)).get(await link_for(client))
        page = text_of(await browser.page("task", id="made"))
        assert re.search("State completed .* Outcome completed .* Verification verified", page)
        assert "b/made" in (await browser.get("task/patch", id="made")).text
