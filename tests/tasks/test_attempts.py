"""A retry leaves every earlier attempt readable."""

import asyncio
import json
import shutil

import pytest

from covey import errors
from covey.limits import PAGE_CHARS
from covey_node.backup import back_up, restore
from covey_node.home import Home
from covey_node.tasks.attempts import MAX_LISTED
from tests.cluster import python_worker, until_task
from tests.dashboard.browser import Tab, link_for, text_of
from tests.http.web import with_http

# Each attempt writes more pages than the next, spends 100 tokens for each of its number, and the third completes.
THIRD_TIME = """
def spend(task):
    task.usage.input_tokens, task.usage.model_calls = 100 * turn.attempt, 1
await turn.output.update(spend)
await turn.write(str(turn.attempt) * (150_000 // turn.attempt))
return f"\\nRESULT: {'completed' if turn.attempt == 3 else 'failed'}\\nSUMMARY: <try> number {turn.attempt}"
"""


def report_of(attempt):
    result = "completed" if attempt == 3 else "failed"
    return f"{str(attempt) * (150_000 // attempt)}\nRESULT: {result}\nSUMMARY: <try> number {attempt}"


async def retried(covey, task_id, times):
    for _ in range(times):
        await covey.wait(task_id)
        await covey.retry(task_id)
    return await covey.wait(task_id)


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    workers = {"py": python_worker("script", concurrency=8)}
    nodes = shared_cluster.mesh(a=with_http(workers=workers), b={"workers": workers})

    async def run():
        async with nodes[0].client() as covey:
            for node in "ab":
                await covey.send(f"py@{node}", THIRD_TIME, task_id=f"on-{node}")
                await retried(covey, f"on-{node}", 2)

    asyncio.run(run())
    return nodes


@pytest.fixture
async def owner(nodes):
    async with nodes[0].client() as client:
        yield client


@pytest.mark.parametrize("node", "ab")
async def test_each_attempt_keeps_its_ending_report_and_usage(owner, node):
    task = await owner.get(f"on-{node}", with_attempts=True)
    listed = [(each.attempt, each.node, each.outcome, each.summary) for each in task.earlier_attempts]
    assert listed == [(number, node, "failed", f"<try> number {number}") for number in (1, 2)]
    assert (task.usage.input_tokens, task.earlier_usage.input_tokens, task.earlier_usage.model_calls) == (300, 300, 2)
    for attempt in (1, 2, 3):
        record = await owner.get(task.task_id, attempt=attempt)
        assert (record.attempt, record.usage.input_tokens) == (attempt, 100 * attempt)
        assert await owner.output(task.task_id, attempt=attempt) == report_of(attempt)
    assert await owner.output(task.task_id) == report_of(3)
    with pytest.raises(errors.NotFound, match="has no attempt 4; its last is 3"):
        await owner.output(task.task_id, attempt=4)


async def test_the_executor_keeps_them_too_and_no_other_user_finds_them(nodes, owner):
    ada, bob = await owner.add_user("ada"), await owner.add_user("bob")
    async with nodes[0].client(ada) as covey, nodes[0].client(bob) as other:
        child = f"await covey.send('py@b', {THIRD_TIME!r}, task_id='child'); return 'sent'"
        await covey.run("py@b", child, task_id="parent")
        await retried(covey, "child", 1)
        assert await covey.output("child", attempt=1) == report_of(1)
        assert len((await covey.get("child", with_attempts=True)).earlier_attempts) == 1
        for task_id in ("child", "on-a", "never-sent"):
            for read in (other.get, other.output):
                with pytest.raises(errors.NotFound, match=f"there is no task '{task_id}'"):
                    await read(task_id, attempt=1)


async def test_a_reader_gets_the_whole_report_though_the_task_is_retried_meanwhile(owner):
    task = await owner.run("py@a", THIRD_TIME)
    pages = owner.follow(task.task_id)
    first = await anext(pages)
    await retried(owner, task.task_id, 1)
    assert first + "".join([page async for page in pages]) == report_of(1)


async def test_only_the_last_attempts_are_listed_and_all_are_summed(owner):
    script = "await turn.output.update(lambda task: setattr(task.usage, 'tool_calls', 1)); return 'RESULT: failed'"
    task = await retried(owner, (await owner.send("py@a", script)).task_id, MAX_LISTED + 2)
    task = await owner.get(task.task_id, with_attempts=True)
    assert [each.attempt for each in task.earlier_attempts] == list(range(3, MAX_LISTED + 3))
    assert task.earlier_usage.tool_calls == MAX_LISTED + 2
    assert await owner.output(task.task_id, attempt=1) == "RESULT: failed"


def test_the_command_lists_sums_and_prints_them(nodes):
    covey = nodes[0].covey
    shown = " ".join(covey("task", "show", "on-b").stdout.split())
    assert "earlier attempts 1 failed on b 100 tokens <try> number 1 2 failed on b 200 tokens <try> number 2" in shown
    assert "600 tokens in" in shown.partition("usage in all 3 model calls")[2]
    assert "`covey task output on-b --attempt 1`" in covey("task", "show", "on-b", "--attempt", 1).stdout
    assert json.loads(covey("task", "show", "on-b", "--json").stdout)["earlier_attempts"][1]["outcome"] == "failed"
    read = ("task", "output", "on-b", "--attempt")
    assert covey(*read, 1).stdout.strip() == report_of(1)
    assert json.loads(covey(*read, 2, "--json").stdout)["text"] == report_of(2)
    assert covey(*read, 2, "--page", 2).stdout.strip() == "2" * PAGE_CHARS


async def test_http_and_the_dashboard_show_them(nodes, owner):
    tab = Tab(nodes[0])
    async with tab.session:
        await tab.get(await link_for(owner))
        page = await tab.page("task", id="on-b")
        assert "600 tokens with the current one" in text_of(page)
        assert "attempt=2" in page and "<try>" not in page
        page = await tab.page("task", id="on-b", attempt=1)
        assert "This is attempt 1." in text_of(page) and "1" * 1000 in page and "task/retry" not in page
        assert await tab.page("task/report", id="on-b", attempt=1) == report_of(1)

        headers = {"Authorization": f"Bearer {(await owner.add_user('eve')).token}"}
        body = {"task_id": "web", "spec": {"worker": "py@a", "prompt": THIRD_TIME}, "wait": True}
        await tab.request("POST", f"{tab.origin}/v1/tasks", json=body, headers=headers)
        await tab.request("POST", f"{tab.origin}/v1/tasks/web/retry", json={"attempt": 1}, headers=headers)
        task = await tab.request("GET", f"{tab.origin}/v1/tasks/web?with_attempts=true", headers=headers)
        assert json.loads(task.text)["earlier_attempts"][0]["usage"]["input_tokens"] == 100
        output = await tab.request("GET", f"{tab.origin}/v1/tasks/web/output?attempt=1&offset=20000", headers=headers)
        assert json.loads(output.text)["text"] == "1" * PAGE_CHARS


async def test_a_restored_origin_is_told_of_the_attempts_that_it_has_forgotten(cluster, tmp_path):
    a, _ = cluster.mesh(a={}, b={"workers": {"py": python_worker("script")}})
    async with a.client() as covey:
        await covey.send("py@b", "await asyncio.Event().wait()", task_id="gate")
        await covey.send("py@b", THIRD_TIME, task_id="work", after_any=["gate"])
        await until_task(covey, "gate", "running")
        await asyncio.to_thread(back_up, Home(a.home), tmp_path / "copy", with_workspaces=False)
        await covey.cancel("gate")
        await retried(covey, "work", 2)
        a.kill()
        shutil.rmtree(a.home)
        await asyncio.to_thread(restore, Home(a.home), tmp_path / "copy", replace=False)
        await a.restart()

        # An ending that the origin had not acknowledged comes again, ahead of the answer to its question.
        await covey.run("py@b", "return 'after that answer'")
        task = await covey.get("work", with_attempts=True)
        assert [(each.state, each.outcome) for each in task.earlier_attempts] == [("completed", "failed")] * 2
        assert task.earlier_usage.input_tokens == 300
        assert [await covey.output("work", attempt=number) for number in (1, 2, 3)] == [*map(report_of, (1, 2, 3))]
