import asyncio

import pytest

from covey.errors import Unavailable
from covey_node.agents.model.models import Models
from covey_node.agents.model.settings import ModelSettings
from covey_node.clock import Clock
from covey_node.home import Home
from covey_node.workers.folders import Folders
from tests.agents.model.rig import DONE, OVERFLOW
from tests.cluster import free_address, until_task
from tests.scripted_model import Error, Reply, call


class HastyClock(Clock):
    def __init__(self):
        self.delays_s = []

    def call_later(self, delay_s, callback):
        self.delays_s.append(delay_s)
        return asyncio.get_running_loop().call_soon(callback)


@pytest.fixture(params=[{}, {"api": "responses"}, {"provider": "anthropic"}], ids=["chat", "responses", "anthropic"])
def asking(request, server, tmp_path):
    async def ask(*answers, **settings):
        server.script(*answers, when=str(tmp_path))
        named = {"m": ModelSettings(**{"base_url": server.url} | request.param | settings)}
        return await Models(lambda: named, Folders(Home(tmp_path)), clock).ask("m", "Be brief.", str(tmp_path))

    clock = HastyClock()
    ask.delays_s, ask.requests = clock.delays_s, lambda: server.asked(str(tmp_path))
    return ask


async def test_a_question_is_sent_once_with_no_tools(asking):
    assert await asking("Yes.") == "Yes."
    (request,) = asking.requests()
    assert (request.instructions, request.tools) == ("Be brief.", [])


async def test_a_retry_waits_as_long_as_the_provider_asks(asking):
    limits = [Error(429, headers={"retry-after": "17"}), Error(503, headers={"retry-after-ms": "250"})]
    assert await asking(*limits, "Yes.") == "Yes."
    assert asking.delays_s == [17, 0.25]


async def test_passing_faults_are_retried_with_growing_waits_and_then_given_up(asking):
    with pytest.raises(Unavailable, match="failed 7 times: HTTP 500"):
        await asking(*map(Error, (408, 409, 429, 502, 529, 503, 500)), "Too late.", retries=6)
    for delay_s, most_s in zip(asking.delays_s, [0.5, 1, 2, 4, 8, 16], strict=True):
        assert 0.75 * most_s <= delay_s <= most_s


async def test_a_stream_that_breaks_off_is_asked_for_again(asking):
    assert await asking(*(Reply("No", breaks=way) for way in ("drop", "end", "error")), "Yes.") == "Yes."


@pytest.mark.parametrize(
    "error",
    [
        Error(401, type="authentication_error"),
        Error(400, type="invalid_request_error"),
        Error(429, headers={"retry-after": "3600"}),
        Error(500, headers={"x-should-retry": "false"}),
    ],
)
async def test_what_no_short_wait_would_mend_is_not_retried(asking, error):
    with pytest.raises(Unavailable, match=f"HTTP {error.status}: scripted fault"):
        await asking(error, "Yes.")
    assert len(asking.requests()) == 1


async def test_an_empty_account_is_not_taken_for_a_rate_limit(rig):
    task = await rig.run(Error(429, code="insufficient_quota", type="insufficient_quota"), "Done.")
    assert (task.reason_code, len(rig.requests)) == ("model_error", 1)


async def test_a_server_that_is_down_is_said_to_be(asking):
    with pytest.raises(Unavailable, match="failed 2 times: it could not be reached"):
        await asking(base_url=f"http://{free_address()}/v1", retries=1)


async def test_a_turn_fails_over_along_the_chain_and_repeats_no_tool(rig):
    task = await rig.run(call("fly"), Error(500), Error(404), call("swim"), DONE, model="first")
    assert [request.model for request in rig.requests] == ["first", "first", "second", "third", "third"]
    assert (task.outcome, task.usage.model, task.usage.tool_calls) == ("completed", "third", 2)


async def test_a_spent_chain_names_each_models_fault(rig):
    task = await rig.run(Error(500, "down"), Error(404, "gone"), Error(401, "who?"), model="first")
    assert task.reason_code == "model_error"
    assert task.reason == (
        "the model first failed: HTTP 500: down; "
        "the model keyless failed: the variable UNSET_KEY of the node's environment holds no key; "
        "the model second failed: HTTP 404: gone; the model third failed: HTTP 401: who?"
    )


async def test_a_broken_answer_does_not_decide_the_outcome(rig):
    task = await rig.run(Reply("RESULT: failed\n```\nx", breaks="drop"), DONE, model="first")
    assert (task.outcome, task.summary) == ("completed", DONE)
    assert "broke off" in task.report


TOO_LARGE = [Error(413, "Payload Too Large"), Error(429, "Request too large for m on tokens per min (TPM)")]


@pytest.mark.parametrize("refusal", TOO_LARGE)
async def test_a_request_too_large_for_one_server_goes_whole_to_the_fallback(rig, refusal):
    task = await rig.run(call("run_command", command="seq 5000"), refusal, DONE, model="first")
    _, refused, taken = rig.requests
    assert (task.outcome, task.usage.tool_calls, taken.model) == ("completed", 1, "second")
    assert taken.messages[1:] == refused.messages[1:]


async def test_a_request_too_large_for_every_server_is_compacted_once(rig):
    task = await rig.run(*[TOO_LARGE[0]] * 7, model="first")
    assert [request.model for request in rig.requests] == ["first", "second", "third"] * 2
    assert task.reason_code == "context_limit" and "the model third failed 2 times: HTTP 413" in task.reason


async def test_a_context_that_compaction_does_not_mend_is_left_for_the_fallback(rig):
    task = await rig.run(OVERFLOW, OVERFLOW, DONE, model="first")
    assert (task.outcome, task.usage.model) == ("completed", "second")


@pytest.mark.parametrize("word", ["error", "abort", "insufficient_system_resource"])
async def test_an_answer_that_the_server_gave_up_does_not_count(rig, word):
    task = await rig.run(Reply(DONE, [("list_peers", {})], stop=word), "RESULT: failed", model="first")
    assert (task.outcome, task.usage.model, task.usage.tool_calls) == ("failed", "second", 0)


@pytest.mark.parametrize(
    ("word", "outcome", "code"), [("eos", "completed", ""), ("MAX_TOKENS", "failed", "output_limit")]
)
async def test_a_servers_own_word_for_an_ending_is_understood(rig, word, outcome, code):
    task = await rig.run(Reply(DONE, stop=word))
    assert (task.outcome, task.reason_code, len(rig.requests)) == (outcome, code, 1)


async def test_a_busy_server_is_waited_for_past_its_retries_and_no_tool_runs_twice(rig, workspace):
    busy = [Error(429, "Slow down"), Error(429, "Slow down"), Error(529, "Overloaded", type="overloaded_error")]
    task = await rig.run(call("run_command", command=f"echo ran >> {rig.mark}"), *busy, DONE, model="third")
    assert (task.outcome, (workspace / rig.mark).read_text()) == ("completed", "ran\n")
    assert task.notices == ["Waited for a busy server: the model third failed 3 times: HTTP 529: Overloaded"]


async def test_a_busy_server_is_returned_to_when_its_fallbacks_have_failed(rig):
    task = await rig.run(Error(503), Error(401), Error(404), DONE, model="first")
    assert [request.model for request in rig.requests] == ["first", "second", "third", "first"]
    assert task.outcome == "completed"


async def test_a_long_wait_is_begun_only_if_it_ends_within_the_turns_limit(rig):
    later = Error(429, "Slow down", headers={"retry-after": "300"})
    sent = await rig.send(later, timeout_s=200)
    task = await until_task(rig.client, sent.task_id, lambda task: task.reason)
    assert task.state == "queued" and "the task waits until" in task.reason
    await rig.client.cancel(sent.task_id)
    sent = await rig.send(later, timeout_s=400)
    assert (await until_task(rig.client, sent.task_id, lambda task: task.notices)).state == "running"
    await rig.client.cancel(sent.task_id)
    assert (await rig.client.wait(sent.task_id)).state == "cancelled"
