"""The tools, called as the bridges call them, on a mesh of two nodes."""

import asyncio
import json
import re

import pytest
from google.protobuf.empty_pb2 import Empty

from covey.v1.tool_pb2 import CallToolRequest, ToolAnswer, ToolList
from covey_node.agents.roles import DELEGATING
from covey_node.tasks.briefing import OBSERVED
from tests.app.in_process import JumpingClock, serving
from tests.cluster import SH, Node, python_worker, until_linked, until_task
from tests.tools.agent import attempt, turn_of, use

HANG = "await asyncio.Event().wait()"
ITEMS = {"list_items", "add_item", "claim_item", "update_item"}


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    here = {
        "script": python_worker("script"),
        "echo": python_worker("echo"),
        "lead": python_worker("script", orchestrator=True),
        "narrow": python_worker("script", tools=["recall", "task_status"]),
        "private": python_worker("echo", users=["owner"]),
        "sh": SH,
    }
    return shared_cluster.mesh(a={"workers": here}, b={"workers": {"far": python_worker("echo", role="reviewer")}})


@pytest.fixture
async def covey(nodes, request):
    """A user of the test's own."""
    async with nodes[0].client() as owner:
        await until_linked(owner, "b")
        user = await owner.add_user(re.sub(r"\W", "-", request.node.name)[:60])
    async with nodes[0].client(user) as client:
        yield client


async def tools_of(client):
    return {tool.name: tool for tool in (await client.call("ListTools", Empty(), ToolList)).tools}


async def test_no_argument_names_a_user_a_check_or_a_gate(covey):
    async with turn_of(covey, "script") as turn:
        tools = [*(await tools_of(covey)).values(), *(await tools_of(turn)).values()]
    assert {tool.name for tool in tools} >= DELEGATING | ITEMS | {"remember", "recall", "revise_notes"}
    arguments = {name for tool in tools for name in json.loads(tool.schema_json)["properties"]}
    assert "task_id" in arguments
    assert not [name for name in arguments if re.search("user|owner|scope|check|gate|verif|accept|command", name)]
    for tool in tools:
        if tool.name in ("delegate", "follow_up", "wait_for_tasks"):
            assert "not poll" in tool.description and "end your turn" in tool.description


async def test_a_supplied_user_check_or_gate_changes_nothing(covey):
    await use(covey, "delegate", worker="echo", prompt="hi", task_id="t")
    forged = {"user": "owner", "acting_user": "owner", "check": "true", "gate": ["true"], "verification": "verified"}
    # Any difference in the request would be a conflict.
    await use(covey, "delegate", worker="echo", prompt="hi", task_id="t", due=None, **forged)
    task = await covey.wait("t")
    assert task.user.startswith("test_a_supplied") and task.verification.label == "unchecked"
    assert (await attempt(covey, "delegate", worker="private", prompt="hi", **forged)).error == "permission_denied"


async def test_every_option_of_delegate_reaches_the_task(covey):
    await covey.send("echo", "1", task_id="one")
    await covey.send("echo", "2", task_id="two")
    both = {"after": ["one"], "after_any": ["two"], "timeout_s": 9, "model": "big", "reasoning_effort": "high"}
    await use(covey, "delegate", role="reviewer", prompt="p", task_id="t", task_type="review", due="2h", **both)
    task = await covey.run("reviewer", "p", task_id="t", type="review", due="2h", **both)
    assert (task.worker, task.node, task.type, task.outcome) == ("far", "b", "review", "completed")


async def test_a_repeated_call_creates_nothing_twice(covey):
    for _ in range(2):
        await use(covey, "delegate", call_id="c1", worker="echo", prompt="once")
        await use(covey, "follow_up", call_id="c2", task_id="c1", prompt="more")
        await use(covey, "add_item", call_id="c3", title="once")
        await use(covey, "remember", call_id="c4", text="once")
    first, follow_up = reversed((await covey.list_tasks()).tasks)
    assert (follow_up.follows, follow_up.session) == ("c1", first.session)
    assert len((await covey.items.list()).items) == (await covey.memory.recall()).total == 1
    assert (await attempt(covey, "delegate", task_id="c1", worker="echo", prompt="other")).error == "task_id_conflict"


async def test_peers_and_the_workers_that_the_caller_may_use_are_listed(covey):
    assert await use(covey, "list_peers") == {"peers": [{"name": "b", "connected": True}]}
    handles = {worker["handle"] for worker in (await use(covey, "list_workers"))["workers"]}
    assert {"echo@a", "far@b"} <= handles and "private@a" not in handles
    for narrowed in ({"role": "reviewer"}, {"node": "b"}):
        assert [worker["handle"] for worker in (await use(covey, "list_workers", **narrowed))["workers"]] == ["far@b"]


async def test_status_is_paged_and_holds_no_prompt_or_path(covey):
    await asyncio.gather(*(covey.run("echo", f"classified {n}") for n in range(30)))
    failed = await covey.run("sh", "pwd; pwd >&2; exit 3 # classified", task_id="last")
    assert "/" in failed.reason and "/" in failed.summary
    first = await use(covey, "task_status")
    rest = await use(covey, "task_status", page_token=first["next_page_token"])
    one = await use(covey, "task_status", task_id="last")
    assert (len(first["tasks"]), len(rest["tasks"])) == (25, 6) and first["tasks"][0] == one
    assert (one["state"], one["reason_code"]) == ("failed", "exit_status")
    assert not re.search("classified|/", json.dumps([first, rest]))
    assert await use(covey, "task_status", open_only=True) == {"tasks": []}


async def test_a_long_report_is_read_by_page(covey):
    report = "".join(f"línea {n}\n" for n in range(3000))
    await covey.run("far", report, task_id="long")
    pages, offset = [], 0
    while offset is not None:
        head, text = (await use(covey, "read_report", task_id="long", offset=offset)).split("\n\n", 1)
        assert head.startswith(OBSERVED)
        pages.append(text)
        offset = int(found[1]) if (found := re.search(r"at offset (\d+)", head)) else None
    assert len(pages) == 3 and "".join(pages) == report


async def test_an_outside_wait_returns_on_the_ending_or_after_its_time(covey):
    await covey.send("script", HANG, task_id="slow")
    await covey.send("echo", "quick", task_id="quick")
    some = await use(covey, "wait_for_tasks", task_ids=["slow", "quick"], until="any")
    assert some.startswith(OBSERVED) and "Task quick: completed" in some and "Still open (1)" in some
    assert "0 of 1 tasks" in await use(covey, "wait_for_tasks", task_ids=["slow", "slow"], timeout_s=0.01)

    waiting = asyncio.create_task(use(covey, "wait_for_tasks", task_ids=["slow", "quick"]))
    await covey.status()
    await use(covey, "stop_task", task_id="slow")
    assert re.findall(r"^Task (.*)", await waiting, re.M) == ["slow: cancelled", "quick: completed"]
    assert (await attempt(covey, "wait_for_tasks", task_ids=["quick", "unknown"])).error == "not_found"


async def test_an_outside_wait_ends_before_a_client_gives_up_however_long_it_asks_for(tmp_path):
    clock = JumpingClock()
    async with serving(Node(tmp_path / "a", "a", workers={"script": python_worker("script")}), clock) as (_, client):
        await client.send("script", HANG, task_id="slow")
        waiting = asyncio.create_task(use(client, "wait_for_tasks", task_ids=["slow"], timeout_s=1000))
        for _ in range(3):
            await client.status()
        assert not waiting.done()
        clock.jump(46 / 86_400)
        assert '"state": "running"' in await waiting


async def test_a_worker_that_waits_is_resumed_with_marked_handoffs(covey):
    parent = """
        from tests.tools.agent import use
        if turn.number > 1:
            return turn.prompt
        sent = await use(covey, "delegate", role="reviewer", prompt="looks fine", task_id="optional")
        assert "end your turn" in sent["next"]
        await use(covey, "delegate", worker="echo", prompt="needed", task_id="needed", required=True)
        await use(covey, "wait_for_tasks", task_ids=["optional", "needed"])
        assert [task["task_id"] for task in (await use(covey, "task_status"))["tasks"]] == ["needed", "optional"]
    """
    task = await covey.run("script", parent)
    assert (task.outcome, task.turns) == ("completed", 2), task.reason
    assert task.report.startswith(OBSERVED) and "Summary: looks fine" in task.report
    assert (await use(covey, "task_status", task_id="needed"))["requirement"] == "satisfied"


async def test_a_retry_replaces_only_the_named_attempt(covey):
    await covey.run("script", "assert turn.attempt > 2; return 'ok'", task_id="t")
    await use(covey, "retry_task", task_id="t")
    await until_task(covey, "t", "failed")
    assert "attempt=2" in (await use(covey, "retry_task", task_id="t"))["next"]
    await use(covey, "retry_task", task_id="t", attempt=2)
    task = await covey.wait("t")
    assert (task.attempt, task.outcome) == (3, "completed")


@pytest.mark.parametrize(("worker", "expected"), [("lead", DELEGATING), ("narrow", {"recall", "task_status"})])
async def test_a_worker_can_list_and_call_only_its_own_tools(covey, worker, expected):
    async with turn_of(covey, worker) as turn:
        assert set(await tools_of(turn)) == expected
        assert (await attempt(turn, "add_item", title="x")).error == "not_found"
    assert not (await covey.items.list()).items
    direct = await covey.run(worker, "return ' '.join(tool.name for tool in turn.tools())")
    assert set(direct.report.split()) == expected


async def test_two_turns_of_one_worker_cannot_both_claim_an_item(covey):
    item = (await use(covey, "add_item", title="port it", description="all of it"))["id"]
    assert (await attempt(covey, "claim_item", item_id=item)).error == "invalid_argument"
    async with turn_of(covey, "script") as first, turn_of(covey, "script") as second:
        owner = (await use(first, "claim_item", item_id=item))["owner"]
        lost = await attempt(second, "claim_item", item_id=item, claimant=owner)
        assert lost.error == "task_already_claimed" and owner in lost.text
        assert await use(second, "list_items", free=True) == {"items": []}
        done = await use(first, "update_item", item_id=item, status="done", title=None)
    assert (done["status"], done["title"], done["owner"]) == ("done", "port it", owner)
    assert (await use(covey, "list_items", item_id=item))["items"] == [done]
    assert (await attempt(covey, "update_item", item_id=item, expected_revision=1)).error == "revision_conflict"
    assert "owner" not in await use(covey, "update_item", item_id=item, claimant="")


async def test_whatever_a_model_puts_in_an_argument_is_answered(covey):
    odd = [None, True, -1, 2**70, 1e999, "", "\0", "\ud800", '"*(', "x" * 5000, [], [[]], ["\0"], {"a": 1}]
    await covey.run("echo", "x", task_id="t")
    item = await covey.items.add("x")
    valid = {"task_id": "t", "task_ids": ["t"], "item_id": item.id, "worker": "echo", "claimant": "me"}
    valid |= dict.fromkeys(("prompt", "title", "text"), "word")
    calls = [
        attempt(covey, name, **valid | ({"task_id": ""} if name == "delegate" else {}) | {argument: value})
        for name, tool in (await tools_of(covey)).items()
        for argument in json.loads(tool.schema_json)["properties"]
        for value in odd
    ]
    calls += [
        covey.call("CallTool", CallToolRequest(name="delegate", arguments_json=text), ToolAnswer)
        for text in ("{", "[]", "null", "[" * 10_000)
    ]
    codes = {answer.error for answer in await asyncio.gather(*calls)}
    assert {"", "invalid_argument"} <= codes and "internal" not in codes
