"""An a2a-sdk server as a worker of a real node."""

import asyncio
import base64
import contextlib
import json
import re
from pathlib import Path

import pytest
from a2a.server.context import ServerCallContext
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import UnsupportedOperationError

from covey.errors import InvalidSettings
from covey.ids import new_id
from covey.v1.probe_pb2 import Probe, ProbeWorkerRequest
from covey_node.agents.a2a.parts import Parts
from covey_node.agents.a2a.transcribing import Transcript
from covey_node.keys.secrets import Scrubber
from tests.a2a.remote import TOKEN, Handler, serving
from tests.cluster import free_address, until_task


@pytest.fixture
async def remote(covey):
    """Starts an agent, and makes it the worker `far`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(settings=None, **offers):
            agent = await stack.enter_async_context(serving(**offers))
            await set_far(covey, url=agent.url, **{"token_env": "REMOTE_PASS"} | (settings or {}))
            return agent

        yield start


def set_far(covey, **settings):
    return covey.configure({"workers.far": {"runner": "a2a", "persistent": False, "users": ["owner"]} | settings})


def probe(covey):
    return covey.call("ProbeWorker", ProbeWorkerRequest(worker="far"), Probe)


async def held(covey):
    task = await covey.send("far", "hold")
    return await until_task(covey, task.task_id, lambda task: task.report == "before ")


@pytest.mark.parametrize("offers", [{}, {"binding": "HTTP+JSON"}, {"streaming": False}], ids=["rpc", "rest", "plain"])
async def test_output_is_live_a_cancel_is_passed_on_and_a_cut_repeats_nothing(covey, remote, offers):
    agent = await remote(**offers)
    assert (await probe(covey)).result == "ok"
    stopped, task = await held(covey), await held(covey)
    await covey.cancel(stopped.task_id)
    assert (await covey.wait(stopped.task_id)).state == "cancelled"
    assert agent.cancelled == [agent.messages[0].task_id]
    agent.cut_connections()
    agent.gates["go"].set()
    task = await covey.wait(task.task_id)
    assert (task.outcome, task.report, len(agent.messages)) == ("completed", "before after", 2)


async def test_each_session_keeps_its_context(covey, remote):
    agent = await remote()
    first = await covey.run("far", "chat")
    second = await covey.wait((await covey.follow_up(first.task_id, "two")).task_id)
    await covey.run("far", "apart")
    assert (first.report, second.report) == ("just a message", "got two")
    one, two, apart = agent.messages
    assert one.context_id == two.context_id != apart.context_id


async def test_a_context_that_has_expired_gives_way_to_a_new_one(covey, remote):
    agent = await remote()
    first = await covey.run("far", "one")
    agent.expired.add(agent.messages[0].context_id)
    second = await covey.wait((await covey.follow_up(first.task_id, "two")).task_id)
    third = await covey.wait((await covey.follow_up(second.task_id, "three")).task_id)
    assert (second.report, len(second.notices), third.notices, len(agent.messages)) == ("got two", 1, [], 3)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_question_is_blocked_and_a_follow_up_answers_it(covey, remote, streaming):
    agent = await remote(streaming=streaming)
    asked = await covey.run("far", "ask")
    assert (asked.outcome, asked.summary) == ("blocked", "The agent needs input: Which city?")
    answered = await covey.wait((await covey.follow_up(asked.task_id, "Oslo")).task_id)
    assert (answered.outcome, answered.report) == ("completed", "got Oslo")
    assert agent.messages[0].task_id == agent.messages[1].task_id


async def test_a_failure_hides_the_token_and_only_a_retry_sends_a_new_message(node, covey, remote):
    agent = await remote()
    task = await covey.run("far", "fail")
    assert (task.reason_code, task.reason) == ("agent_failed", "the agent's task failed: no luck with [key removed]")
    await covey.wait((await covey.retry(task.task_id)).task_id)
    assert len(agent.messages) == len({message.message_id for message in agent.messages}) == 2
    assert (await covey.run("far", TOKEN)).report == "got [key removed]"
    assert TOKEN not in node.log()


async def test_an_agent_that_hangs_up_forgets_or_vanishes_is_sent_nothing_twice(covey, remote):
    agent = await remote()
    unanswered, forgotten = await covey.run("far", "hang up"), await held(covey)
    await agent.store.delete(agent.messages[1].task_id, ServerCallContext())
    agent.cut_connections()
    for task in (unanswered, await covey.wait(forgotten.task_id)):
        assert task.reason_code == "agent_lost" and "may have acted" in task.reason
    assert len(agent.messages) == 2
    stopped = await held(covey)
    agent.go_away()
    await covey.cancel(stopped.task_id)
    assert "may still be working" in (await covey.wait(stopped.task_id)).notices[0]
    assert (await covey.run("far", "x")).reason_code == "cannot_start"


async def test_a_wrong_token_or_card_is_named_before_anything_is_sent(covey, remote):
    for start, code, words in [
        ({"settings": {"token_env": ""}}, "agent_refused", "401"),
        ({"settings": {"token_env": "UNSET"}}, "no_token", "UNSET"),
        ({"calls_at": f"http://{free_address()}"}, "cannot_start", "make it the `url`"),
    ]:
        agent = await remote(**start)
        task, seen = await covey.run("far", "x"), await probe(covey)
        assert (task.reason_code, seen.result, agent.messages) == (code, "fail", [])
        assert words in task.reason and words in seen.text
    for url in ("", "agent.example", "ftp://agent.example", "https://me:secret@agent.example"):
        with pytest.raises(InvalidSettings, match="url"):
            await set_far(covey, url=url)


async def test_worker_add_makes_one_covey_the_worker_of_another(node, covey, tmp_path):
    (token_file := tmp_path / "token").write_text(f"\ufeff{node.token}\r\n")
    where = ("--url", f"{node.url}/a2a/workers/diary", "--token-file", token_file, "--user", "owner")
    added = await asyncio.to_thread(node.covey, "worker", "add", "loop", "--runner", "a2a", *where, "--json")
    assert json.loads(added.stdout)["runner"] == "a2a"
    assert [(await covey.run("loop", text)).report for text in "ab"] == ["a", "ab"]


@pytest.mark.system
async def test_no_sandbox_gets_the_token(covey, tmp_path):
    for name in ("token", "plain"):
        (tmp_path / name).write_text(TOKEN if name == "token" else "readable")
    await set_far(covey, url=f"http://{free_address()}", token_file=str(tmp_path / "token"))
    worker = {"command": ["sh"], "sandbox": "strict", "readable": [str(tmp_path)], "users": ["owner"]}
    await covey.configure({f"workers.{(name := new_id())}": worker})
    task = await covey.run(name, f"cat {tmp_path}/*; env")
    assert "readable" in task.report and TOKEN not in task.report


async def test_an_artifact_that_comes_again_is_written_once_and_a_new_version_whole(tmp_path):
    written = []

    async def write(text):
        written.append(text)

    transcript = Transcript(write, lambda: None, Scrubber([]), Parts(tmp_path, Scrubber([])))
    for text, append in [("é1", 0), ("é2", 1), ("é1", 0), ("é2é3", 1), ("é1é2é3é4", 0), ("é1 new", 0), ("!", 1)]:
        await transcript.add(a2a.Artifact(artifact_id="a", parts=[{"text": text}]), append=bool(append))
    await transcript.say(("é1 new!",))
    for texts, snapshot in [(["one", "two"], False), (["one", "two"], True), (["one", "two", "three"], True)]:
        artifact = a2a.Artifact(artifact_id="b", parts=[{"text": text} for text in texts])
        await transcript.add(artifact, append=False, snapshot=snapshot)
    assert "".join(written) == "é1é2é3é4\né1 new!\none\ntwo\nthree"


def play(covey, *steps):
    return covey.run("far", json.dumps(steps))


def raw(data, **more):
    return {"raw": base64.b64encode(data).decode(), **more}


@pytest.mark.parametrize("streaming", [True, False])
async def test_parts_stay_apart_and_chunks_join(covey, remote, streaming):
    await remote(streaming=streaming)
    for steps, report in [
        ([["artifact", "I tried.", "RESULT: failed", "Sorry."]], "I tried.\nRESULT: failed\nSorry."),
        ([["artifact", "```\ncut", "RESULT: failed"]], "```\ncut\nRESULT: failed"),
        ([["complete", "```\ncut", "RESULT: failed"]], "```\ncut\nRESULT: failed"),
        ([["complete", "````\n```\ncut", "RESULT: failed"]], "````\n```\ncut\nRESULT: failed"),
        ([["complete", "I tried.", "RESULT: failed"]], "I tried.\nRESULT: failed"),
        ([["artifact", "I "], ["append", "tried."], ["append", "RESULT: failed"]], "I tried.\nRESULT: failed"),
        ([["artifact", "RESULT:"], ["append", " fai"], ["append", "led"]], "RESULT: failed"),
        ([["artifact", "See", {"data": {"n": 1}}, "RESULT: failed"]], 'See\n{"n": 1}\nRESULT: failed'),
    ]:
        task = await play(covey, *steps)
        assert (task.report, task.outcome) == (report, "failed")


@pytest.mark.parametrize("streaming", [True, False])
async def test_an_answer_that_is_only_in_the_history_is_the_report(covey, remote, streaming):
    await remote(streaming=streaming)
    for steps, report in [
        ([["store", "42"]], "42"),
        ([["store", "RESULT: failed"], ["complete", "Done."]], "RESULT: failed\nDone."),
        ([["progress", "42"], ["progress", "Bye."]], "42\nBye."),
        ([["artifact", {"data": [1]}], ["store", "One row."]], "[1]\nOne row."),
        ([["progress", "Thinking"], ["artifact", "42"]], "42"),
    ]:
        assert (await play(covey, *steps)).report == report


async def test_files_are_kept_whole_in_the_workspace_and_data_is_shown(node, covey, remote):
    await remote()
    picture, rows = bytes(range(256)), b'{"rows": 3}'
    files = [raw(picture, filename="../../x\nRESULT: failed.png"), raw(rows, mediaType="application/json")]
    task = await play(covey, ["artifact", *files, raw(f"key,{TOKEN}".encode(), filename="t.csv")])
    kept = [Path(path) for path in re.findall(r" bytes, at (.*)\]", task.report)]
    assert [file.read_bytes() for file in kept] == [picture, rows, b"key,[key removed]"]
    assert {file.parent for file in kept} == set(node.home.glob("workspaces/far/*/received"))
    assert task.outcome == "completed" and '\n{"rows": 3}\n' in task.report and "\nkey,[key removed]" in task.report


@pytest.mark.parametrize("offers", [{}, {"binding": "HTTP+JSON", "streaming": False}], ids=["rpc", "rest"])
async def test_a_busy_agent_gets_the_same_message_when_it_says_and_one_that_may_have_acted_none(covey, remote, offers):
    agent = await remote({"timeout_s": 600}, **offers)
    agent.busy = [(429, ""), (503, "Thu, 01 Jan 2015 00:00:00 GMT")]
    assert (await covey.run("far", "x")).report == "got x"
    assert [agent.messages[0].message_id.encode() in body for body in agent.put_off] == [True, True]
    for answer, code, words in [
        ((429, "3600"), "agent_refused", "3,600 s"),
        ((503, "Fri, 01 Jan 2100 00:00:00 GMT"), "agent_refused", "busy"),
        ((503, ""), "agent_lost", "may have acted"),
    ]:
        agent.busy = [answer]
        task = await covey.run("far", "x")
        assert task.reason_code == code and words in task.reason
    agent.busy = [(429, "300")]
    agent.gates["put off"].clear()
    waiting = await covey.send("far", "x")
    await agent.gates["put off"].wait()
    await covey.cancel(waiting.task_id)
    assert ((await covey.wait(waiting.task_id)).state, len(agent.messages)) == ("cancelled", 1)


async def test_the_token_goes_where_the_card_asks_and_into_no_log_or_reason(node, covey, remote, tmp_path):
    (tmp_path / "token").write_text(token := "ada:p+ss/w0rd")
    basic, bearer = (
        f"Basic {base64.b64encode(token.encode()).decode()}",
        {"httpAuthSecurityScheme": {"scheme": "bearer"}},
    )

    def key(location, name="X-Key"):
        return {"apiKeySecurityScheme": {"location": location, "name": name}}

    def start(*schemes):
        named = {f"s{number}": scheme for number, scheme in enumerate(schemes)}
        security = {"securitySchemes": named, "securityRequirements": [{"schemes": {name: {}}} for name in named]}
        return remote({"token_env": "", "token_file": str(tmp_path / "token")}, security=security)

    for schemes, admits in [
        ([key("header")], lambda r: r.headers.get("x-key") == token and "authorization" not in r.headers),
        ([key("cookie")], lambda r: r.cookies.get("X-Key") == token),
        ([{"httpAuthSecurityScheme": {"scheme": "Basic"}}], lambda r: r.headers["authorization"] == basic),
        ([key("header", "Authorization")], lambda r: r.headers["authorization"] == f"Bearer {token}"),
        ([{"oauth2SecurityScheme": {}}], lambda r: r.headers["authorization"] == f"Bearer {token}"),
        ([bearer, key("query")], lambda r: r.query_params.get("X-Key") == token),
    ]:
        agent = await start(*schemes)
        agent.admits = admits
        assert ((await covey.run("far", "x")).report, len(agent.messages)) == ("got x", 1)
    assert (await probe(covey)).result == "ok"
    agent.admits = lambda request: False
    reason = (await covey.run("far", "x")).reason
    assert "X-Key=[key removed]" in reason and "or a key in the query X-Key" in reason and "w0rd" not in node.log()
    await start({"mtlsSecurityScheme": {}})
    assert "a client certificate" in (await probe(covey)).text


@pytest.mark.parametrize(
    ("card", "result", "words"),
    [
        ({"capabilities": {"extensions": [{"uri": "urn:pay", "required": True}]}}, "fail", "extension urn:pay"),
        ({"defaultInputModes": ["image/png"]}, "fail", "takes no text, only image/png"),
        ({"defaultInputModes": ["image/png"], "skills": [{"inputModes": ["text/plain"]}]}, "ok", "takes calls"),
    ],
)
async def test_doctor_reads_in_the_card_whether_a_task_could_work(covey, remote, card, result, words):
    await remote(security=card)
    found = await probe(covey)
    assert found.result == result and words in found.text


async def test_doctor_passes_an_agent_that_keeps_no_tasks(covey, remote, monkeypatch):
    async def refuse(*_):
        raise UnsupportedOperationError

    monkeypatch.setattr(Handler, "on_get_task", refuse)
    await remote()
    assert (await probe(covey)).result == "ok"
