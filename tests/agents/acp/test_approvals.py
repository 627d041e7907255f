"""Requests for permission: the worker's policy, and who may answer from where."""

import asyncio
import os
import shlex
import sys

import pytest

from covey import errors
from covey.v1.approval_pb2 import ApprovalRequest
from covey_node.app.node import running
from covey_node.approvals import requests
from covey_node.clock import Clock
from covey_node.home import Home
from covey_node.users.callers import OWNER, Caller
from tests.agents.acp.scripts import HELLO, OPENED, agent, canned, chunk, do, ending, message, prints, said, until_asked
from tests.cli.shell import Shell
from tests.cluster import Node, python_worker, until_task

ASK = "Clean up."


def asking(**more):
    """Asks once, and reports the answer."""
    kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
    request = {
        "sessionId": "s",
        "toolCall": {"toolCallId": "1", "title": "Run", "rawInput": {"command": "make clean"}},
        "options": [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds],
    }
    read = "until answer=$(echo $line | grep -oE '[a-z]+_(once|always)|cancelled'); do read -r line || exit; done"
    report = f'printf {shlex.quote(chunk("%s"))}"\\n" "$answer"; {prints(ending())}'
    ask = message(id=0, method="session/request_permission", params=request)
    return canned(HELLO, OPENED, ask, then=f"line=; {read}; {report}", **more)


def sends(worker, prompt, task_id):
    """A script for `middle` that hands the prompt on as required work."""
    return f"""
        if turn.number == 1:
            await covey.send({worker!r}, {prompt!r}, task_id={task_id!r}, required=True)
        return "done"
    """


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    workers = {
        "agent": agent(),
        "asks": asking(),
        "allows": asking(permissions="allow"),
        "denies": asking(permissions="deny"),
        "middle": python_worker("script"),
    }
    return shared_cluster.mesh(**{name: {"workers": workers} for name in "abc"})


@pytest.fixture
async def covey(mesh):
    async with mesh[0].client() as client:
        yield client


async def test_allow_and_deny_answer_without_the_user_and_for_one_call_only(covey):
    allowed, denied = await asyncio.gather(covey.run("allows@a", ASK), covey.run("denies@a", ASK))
    assert (said(allowed), allowed.notices) == ("allow_once", [])
    assert said(denied) == "reject_once"
    assert denied.notices == ['permission was denied (permissions = "deny"): Run {"command": "make clean"}']


async def test_the_user_answers_at_the_origin_and_an_answer_cannot_hit_a_later_request(mesh, covey):
    script = """
        await send(tool_call("1", "Run", raw_input={"command": "make clean"}))
        await say(await ask(call_id="1"))
        await say(await ask("Push", call_id="2"))
    """
    task_id = (await covey.send("agent@b", do(script), task_id="it's mine")).task_id
    shell = Shell(mesh[0].home)
    with shell.start("task", "wait", task_id, text=True) as waiting:
        (first,) = await until_asked(covey, task_id)
        assert "agent@b" in first.text and "make clean" in first.text
        assert first in (await covey.status()).attention
        assert first.text in waiting.stderr.readline()
        await asyncio.to_thread(shell, *shlex.split(waiting.stderr.readline())[1:])
        await until_asked(covey, task_id, other_than=first)
        with pytest.raises(errors.WrongState):
            await covey.approve(task_id, first.request_id)
        with pytest.raises(errors.InvalidArgument):
            await covey.approve(task_id, "")
        assert "Push" in (await asyncio.to_thread(shell, "task", "deny", task_id)).stdout
        assert waiting.communicate()[0].split()[:2] == ["allow_once", "reject_once"]
    assert (await covey.get(task_id)).notices == ["permission was denied (by the user): Push"]
    assert await asyncio.to_thread(shell.refusal, "task", "approve", task_id) == "wrong_state"


async def test_only_the_tasks_user_in_person_may_answer(mesh, covey):
    task_id = (await covey.send("asks@b", ASK)).task_id
    (request,) = await until_asked(covey, task_id)
    by_worker = await covey.run("middle@a", f"await covey.approve({task_id!r}, {request.request_id!r})")
    assert by_worker.reason_code == "permission_denied"
    for stranger in (mesh[0].client(await covey.add_user("guest")), mesh[1].client()):
        async with stranger:
            with pytest.raises(errors.NotFound):
                await stranger.approve(task_id, request.request_id)
    await covey.cancel(task_id)
    task = await covey.wait(task_id)
    assert (task.state, said(task), task.attention) == ("cancelled", "cancelled", [])


@pytest.mark.parametrize("executor", ["c", "a"])
async def test_a_descendants_request_shows_on_the_top_task_and_is_answered_there(mesh, covey, executor):
    child = f"child-on-{executor}"
    top = await covey.send("middle@b", sends(f"asks@{executor}", ASK, child))
    (request,) = await until_asked(covey, top.task_id)
    assert request.task_id == child
    await asyncio.to_thread(Shell(mesh[0].home), "task", "approve", top.task_id)
    assert (await covey.wait(top.task_id)).outcome == "completed"
    assert said(await covey.get(child)) == "allow_once"


async def test_a_task_for_nobody_is_denied_at_once(mesh, covey):
    async with mesh[2].client() as owner:
        await owner.configure({"mesh.vouch": {"a": ["owner@a"]}, "workers.asks.users": ["*", "nobody"]})
    async with mesh[0].client(await covey.add_user("unknown")) as user:
        task = await user.run("asks@c", ASK)
    assert said(task) == "reject_once"
    assert "no user to ask" in task.notices[-1]


async def test_requests_past_the_limit_are_denied_and_a_death_withdraws_the_rest(mesh, covey):
    script = """
        asking = [asyncio.create_task(ask("x" * 5000, call_id=str(number))) for number in range(17)]
        answers = asyncio.as_completed(asking)
        await say(await next(answers))
        await next(answers)
        os._exit(1)
    """
    task_id = (await covey.send("agent@a", do(script))).task_id
    shown = await until_asked(covey, task_id, 16)
    await until_task(covey, task_id, lambda task: said(task) == "reject_once")
    assert "1,000 more characters are NOT SHOWN" in shown[0].text
    assert await asyncio.to_thread(Shell(mesh[0].home).refusal, "task", "approve", task_id) == "ambiguous_id"
    await covey.approve(task_id, shown[3].request_id)
    task = await covey.wait(task_id)
    assert (task.reason_code, task.attention) == ("agent_died", [])
    assert "max_open_requests" in task.notices[0]


async def test_a_peer_that_is_neither_origin_nor_root_is_not_believed(tmp_path):
    node = Node(tmp_path / "a", "a", workers={"asks": asking()})
    async with running(Home(node.home), Clock(), asyncio.Event()) as core, node.client() as covey:
        task_id = (await covey.send("asks", ASK)).task_id
        (asked,) = await until_asked(covey, task_id)
        # No honest node passes such a call on, so it is handed in as the link would.
        passed_on = Caller(OWNER, in_person=True, via_peer=True, forwarded_by="c")
        request = ApprovalRequest(task_id=task_id, request_id=asked.request_id)
        with pytest.raises(errors.PermissionDenied, match="sent at a"):
            await core.operations.call(passed_on, "ApproveTask", request)
        await covey.deny(task_id, asked.request_id)
        assert said(await covey.wait(task_id)) == "reject_once"


async def test_a_turn_may_ask_only_so_often(tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "MAX_REQUESTS", 0)
    node = Node(tmp_path / "a", "a", workers={"asks": asking()})
    async with running(Home(node.home), Clock(), asyncio.Event()), node.client() as covey:
        task = await covey.run("asks", ASK)
    assert said(task) == "reject_once" and "max_requests" in task.notices[0]


class SkippingClock(Clock):
    """Real time, in which a test can skip ahead."""

    def __init__(self):
        self.skipped_s, self.timers = 0, []

    def now(self):
        return super().now() + self.skipped_s

    def call_later(self, delay_s, callback):
        timer = asyncio.get_running_loop().call_later(delay_s, callback)
        self.timers.append((self.now() + delay_s, timer, callback))
        return timer

    def skip(self, span_s):
        began, self.skipped_s = self.now(), self.skipped_s + span_s
        for at, timer, callback in list(self.timers):
            if began < at <= self.now() and not timer.cancelled():
                timer.cancel()
                callback()


async def test_the_turns_clock_stands_while_it_waits_and_the_wait_has_its_own_limit(tmp_path):
    node, clock = Node(tmp_path / "a", "a", workers={"asks": agent(timeout_s=100)}), SkippingClock()
    async with running(Home(node.home), clock, asyncio.Event()), node.client() as covey:
        sent = await covey.send("asks", do("await say([await ask(title) for title in ('one', 'two', 'three')])"))
        (first,) = await until_asked(covey, sent.task_id)
        clock.skip(3000)
        await covey.approve(sent.task_id, first.request_id)
        await until_asked(covey, sent.task_id, other_than=first)
        clock.skip(3601)
        task = await covey.wait(sent.task_id)
    assert (task.state, said(task)) == ("completed", "['allow_once', 'reject_once', 'reject_once']")
    assert "no answer within 3600 s" in task.notices[0] and "an earlier request" in task.notices[1]


async def test_a_terminal_shows_a_request_that_was_not_named_and_takes_no_answer_typed_ahead(mesh, covey):
    task_id = (await covey.send("asks@a", ASK)).task_id
    await until_asked(covey, task_id)
    keys, terminal = os.openpty()
    os.write(keys, b"y\n")
    words = [sys.executable, "-m", "covey_node", "--home", mesh[0].home, "task", "approve", task_id]
    for typed, status in ((b"\n", 1), (b"y\n", 0)):
        process = await asyncio.create_subprocess_exec(*words, stdin=terminal, stdout=terminal, stderr=terminal)
        shown = b""
        while b"[y/N]" not in shown:
            assert b"Approved" not in shown
            shown += await asyncio.to_thread(os.read, keys, 4096)
        assert b"make clean" in shown
        os.write(keys, typed)
        assert await process.wait() == status
    os.close(keys)
    os.close(terminal)
    assert said(await covey.wait(task_id)) == "allow_once"
