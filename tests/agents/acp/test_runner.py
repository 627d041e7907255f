"""Turns of an ACP agent: its sessions, its output, and the ways that it can fail."""

import asyncio
import json
import subprocess

import psutil
import pytest

from tests.agents.acp.scripts import HELLO, OPENED, agent, canned, chunk, do, ending, message, prints, said, update
from tests.cluster import until_task

RESUMES = message(id=0, result={"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"resume": {}}}})
PROMPTS = do("await say(json.dumps(session['prompts']))")
KEY = "sk-not-a-real-key"
ODD_LINES = [
    "Welcome to the agent!",
    "[1, 2]",
    message(id=2, error="no object"),
    message(id=7, method=["no string"]),
    message(id=8, method="fs/read_text_file", params={"sessionId": "s", "path": "/etc/hostname"}),
    update(sessionUpdate="not_invented_yet"),
    chunk("another session's", session="other"),
]
DENSE_LINE = r"printf [; yes [], | head -n 1100000 | tr -d '\n'; echo 0]"
BROKEN = {
    "silent": (canned(start_timeout_s=0.2), "agent_silent", "did not answer initialize in 0.2 s"),
    "missing": (agent(command=["no-such-agent"]), "cannot_start", "no-such-agent"),
    "newer": (canned(message(id=0, result={"protocolVersion": 9})), "protocol_error", "version 9"),
    "garbled": (canned(HELLO, message(id=1, result={})), "protocol_error", "session/new"),
    "refusing": (canned(HELLO, OPENED, ending("refusal")), "agent_refusal", "refused to go on"),
    "exhausted": (canned(HELLO, OPENED, ending("max_tokens")), "agent_max_tokens", "limit of tokens"),
    "endless": (canned(HELLO, OPENED, "", then="cat /dev/zero"), "limit_exceeded", "max_line_bytes"),
    "dense": (canned(HELLO, OPENED, "", then=f"{DENSE_LINE}; exit"), "limit_exceeded", "max_json_values"),
    "dying": (
        canned(HELLO, OPENED, "", then='sleep 600 & echo "bad key $KEY" >&2; exit 3', pass_env=["KEY"]),
        "agent_died",
        "status 3 during session/prompt: bad key $KEY",
    ),
}


def unloading(on_load, hello=HELLO, **more):
    """Runs `on_load` in place of loading a session, and keeps its last prompt in a file."""
    load = f"read -r line; case $line in *session/load*) {on_load}; exec cat >/dev/null;; esac"
    prompt = f"head -n 1 >prompt; {prints(chunk('done'))}; {prints(ending())}"
    return canned(hello, then=f"{load}; {prints(OPENED)}; {prompt}", **more)


def recording(hello, stop_reason="end_turn"):
    """Keeps the request that opens its session, and its prompt, in the workspace."""
    keep = 'read -r line; printf "%s\\n" "$line" >'
    return canned(hello, then=f"{keep}opening; {prints(OPENED)}; {keep}prompt; {prints(ending(stop_reason))}")


UNLOADING = {
    "unable": (unloading("exit", message(id=0, result={"protocolVersion": 1})), "cannot load sessions"),
    "forgot": (unloading(prints(message(id=1, error={"code": -32002, "message": "gone"}))), "gone"),
    "crashes": (unloading("exit 9"), "status 9 during session/load"),
    "hangs": (unloading(prints(chunk("old")), start_timeout_s=2), "did not answer session/load"),
}


@pytest.fixture(scope="module")
def node(shared_cluster):
    workers = {name: worker for name, (worker, *_) in (BROKEN | UNLOADING).items()} | {
        "lapsed": unloading(prints(message(id=1, error={"code": -32000}))),
        "agent": agent(),
        "waiter": canned(
            message(id=0, result={"protocolVersion": 1}),
            OPENED,
            then='read -r line || exit; printf "%s %s\\n" "$SECRET" "$line" >>prompts; '
            f"[ $COVEY_TURN = 2 ] || covey task send odd go --wait >&2; {prints(ending())}",
            env={"SECRET": "$COVEY_RANDOM"},
        ),
        "mover": canned(
            HELLO,
            then=f"read -r line; {prints(OPENED)}; read -r _; case $line in "
            f"*session/load*) {prints(chunk('loaded'))};; *) {prints(chunk('new'))};; esac; {prints(ending())}",
            persistent=True,
        ),
        "keeper": agent(persistent=True),
        "resumer": recording(RESUMES),
        "refuser": recording(HELLO, "refusal"),
        "odd": canned(HELLO, OPENED, "\n".join([*ODD_LINES, chunk("fine \ud83d"), ending()])),
        "stuck": canned(HELLO, OPENED, chunk("begun"), then=f"read -r line; {prints(ending())}"),
        "late": canned(HELLO, f"{OPENED}\n{chunk('old')}", f"{chunk('new')}\n{ending()}"),
    }
    return shared_cluster.node(workers=workers, env={"KEY": KEY})


@pytest.fixture
async def covey(node):
    async with node.client() as client:
        yield client


async def test_a_session_is_loaded_into_a_new_process_and_is_one_users_alone(node, covey):
    first = await covey.run("keeper", do("await say(os.getpid())"))
    assert not psutil.pid_exists(int(said(first)))
    async with node.client(await covey.add_user("guest")) as guest:
        second, others = await asyncio.gather(covey.run("keeper", PROMPTS), guest.run("keeper", PROMPTS))
    # The history that the agent replayed would make this no JSON.
    opening, later = json.loads(said(second))
    assert "`RESULT:`" in opening and opening.endswith("os.getpid())</do>")
    assert later.endswith(PROMPTS) and "`RESULT:`" not in later and not second.notices
    assert len(json.loads(said(others))) == 1


async def test_a_session_is_loaded_only_in_the_folder_that_it_began_in(covey, tmp_path):
    subprocess.run(
        ["sh", "-c", "git init -q && git -c user.name=a -c user.email=a@b commit -qm a --allow-empty"],
        cwd=tmp_path,
        check=True,
    )
    first, second = [await covey.run("mover", "go", worktree=True, repository=tmp_path) for _ in range(2)]
    again = await covey.wait((await covey.follow_up(first.task_id, "go on")).task_id)
    assert [(said(task), task.notices) for task in (first, second, again)] == [
        ("new", []),
        ("new", []),
        ("loaded", []),
    ]


async def test_history_that_is_replayed_after_the_load_was_answered_stays_out_of_the_report(covey):
    first = await covey.run("late", "one")
    second = await covey.wait((await covey.follow_up(first.task_id, "two")).task_id)
    assert (said(second), second.notices) == ("new", [])


@pytest.mark.parametrize("worker", UNLOADING)
async def test_a_session_that_does_not_load_is_said_to_be_lost_and_a_new_one_begins(node, covey, worker):
    first = await covey.run(worker, "one")
    second = await covey.wait((await covey.follow_up(first.task_id, "two")).task_id)
    assert (first.notices, second.outcome, said(second)) == ([], "completed", "done")
    assert "session was lost" in second.notices[0] and UNLOADING[worker][1] in second.notices[0]
    prompt = (node.home / "workspaces" / worker / "owner/prompt").read_text()
    assert "`RESULT:`" in prompt and "session was lost" in prompt


async def test_a_resumed_task_whose_session_is_lost_is_told_its_request_again(node, covey):
    task = await covey.run("waiter", "Count the herons.")
    assert task.turns == 2 and "session was lost" in task.notices[0]
    first, second = (node.home / "workspaces/waiter/owner/prompts").read_text().splitlines()
    assert "Count the herons." in second and "is resumed" in second
    secrets = [line.split()[0] for line in (first, second)]
    assert secrets[0] != secrets[1]


async def test_an_agent_that_resumes_sessions_but_cannot_load_them_keeps_its_session(node, covey):
    first = await covey.run("resumer", "one")
    second = await covey.wait((await covey.follow_up(first.task_id, "two")).task_id)
    assert not second.notices and "session/resume" in (node.home / "workspaces/resumer/owner/opening").read_text()


async def test_instructions_that_went_with_a_refused_prompt_are_given_again(node, covey):
    first = await covey.run("refuser", "one")
    await covey.wait((await covey.follow_up(first.task_id, "two")).task_id)
    assert "`RESULT:`" in (node.home / "workspaces/refuser/owner/prompt").read_text()


async def test_a_login_that_fails_in_one_session_alone_fails_its_task_and_keeps_the_session(covey):
    first = await covey.run("lapsed", "one")
    second = await covey.wait((await covey.follow_up(first.task_id, "two")).task_id)
    assert (second.reason_code, second.notices) == ("not_logged_in", [])


async def test_output_is_live_and_a_stop_reaches_the_agent_before_its_process_ends(covey):
    script = """
        await say(f"{os.getpid()} ")
        await cancelled.wait()
        await say("was told")
        return schema.PromptResponse(stop_reason="cancelled")
    """
    sent = await covey.send("agent", do(script))
    pid = await anext(covey.follow(sent.task_id))
    assert psutil.pid_exists(int(pid))
    await covey.cancel(sent.task_id)
    task = await covey.wait(sent.task_id)
    assert (task.state, said(task)) == ("cancelled", f"{pid}was told")
    assert not psutil.pid_exists(int(pid))


async def test_messages_make_a_report_in_order_and_usage_is_recorded(covey):
    script = """
        await say("x" * 1_000_000)
        await say(" looked")
        await send(schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=block("a thought")))
        await send(tool_call("1", "read"))
        await send(schema.UsageUpdate(session_update="usage_update", used=70, size=2**40))
        await say("RESULT: par")
        await say("tial")
    """
    task = await covey.run("agent", do(script))
    assert await covey.output(task.task_id) == "x" * 1_000_000 + " looked\nRESULT: partial"
    assert task.outcome == "partial"
    usage = task.usage
    assert (usage.context_tokens, usage.tool_calls) == (70, 1)


async def test_the_agent_is_given_an_mcp_server_that_acts_as_its_turn(covey):
    script = """
        Path("click.py").write_text("raise SystemExit('a module of the workspace was imported')")
        (server,) = servers
        env = {variable.name: variable.value for variable in server.env}
        mesh = await asyncio.create_subprocess_exec(server.command, *server.args, env=env, stdin=-1, stdout=-1)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        delegate = {"name": "delegate", "arguments": {"worker": "odd", "prompt": "go", "task_id": "kid"}}
        for number, (method, params) in enumerate({"initialize": hello, "tools/call": delegate}.items()):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            mesh.stdin.write(json.dumps(request).encode() + os.linesep.encode())
            await say((await mesh.stdout.readline()).decode())
    """
    task = await covey.run("agent", do(script))
    assert (await covey.wait("kid")).parent_id == task.task_id


async def test_lines_that_are_no_messages_for_this_session_are_passed_over(covey):
    task = await covey.run("odd", "go")
    assert (task.outcome, said(task)) == ("completed", "fine ?")


@pytest.mark.parametrize("worker", BROKEN)
async def test_a_broken_agent_fails_its_own_task_and_says_how(covey, worker):
    _, code, words = BROKEN[worker]
    task, neighbour = await asyncio.gather(covey.run(worker, "go"), covey.run("odd", "go"))
    assert (task.state, task.reason_code, neighbour.outcome) == ("failed", code, "completed")
    assert words in task.reason


async def test_an_agent_that_hangs_in_a_prompt_meets_the_time_limit(covey):
    hung = await covey.send("stuck", "go", timeout_s=1)
    assert (await covey.run("odd", "go")).outcome == "completed"
    task = await until_task(covey, hung.task_id, "timed_out")
    assert task.outcome == "failed"
