import threading

import pytest

from tests.agents.model.rig import DONE
from tests.cluster import until_task
from tests.scripted_model import Reply, call

EACH_API = pytest.mark.parametrize("model", ["main", "gpt", "claude"])


@EACH_API
async def test_a_turn_uses_its_tools_and_records_what_it_spent(rig, workspace, model):
    name = f"{rig.mark}/a.txt"
    writing = [
        ("write_file", {"path": name, "content": "one\ntwo\n"}),
        ("edit_file", {"path": name, "old_text": "two", "new_text": "zwei"}),
    ]
    looking = [
        ("read_file", {"path": name, "lines": None}),
        ("search_files", {"pattern": "zw.i", "path": rig.mark}),
        ("run_command", {"command": f"wc -l < {name} | tr -d ' '; exit 3"}),
    ]
    final = Reply("RESULT: partial\nSUMMARY: Half of it.", input_tokens=300, cached_tokens=200, output_tokens=7)
    task = await rig.run(Reply("Looking.", writing), Reply(calls=looking), final, model=model)

    assert (task.state, task.outcome, task.summary) == ("completed", "partial", "Half of it.")
    assert task.report == "Looking.\n\nRESULT: partial\nSUMMARY: Half of it."
    assert (workspace / name).read_text() == "one\nzwei\n"
    assert rig.results[2:] == ["one\nzwei\n", f"{name}:2: zwei\n", "exit status 3\n2\n"]
    usage = task.usage
    assert (usage.input_tokens, usage.output_tokens, usage.context_tokens) == (500, 27, 307)
    assert (usage.model, usage.model_calls, usage.tool_calls) == (model, 3, 5)
    assert usage.duration_s > 0 and usage.context_limit >= 50_000
    assert "RESULT:" in rig.requests[0].instructions and rig.requests[0].prompts == [rig.mark]


async def test_words_and_usage_show_while_the_turn_runs(rig):
    hold = threading.Event()
    sent = await rig.send(call("search_files", glob="none"), Reply("So far so good.", hold=hold))
    task = await until_task(rig.client, sent.task_id, lambda task: task.report == "So far so good.")
    assert (task.state, task.usage.model_calls, task.usage.tool_calls) == ("running", 1, 1)
    hold.set()
    assert (await rig.client.wait(sent.task_id)).outcome == "completed"


@EACH_API
async def test_a_bad_call_is_answered_and_the_turn_goes_on(rig, model):
    calls = [("fly", {}), ("write_file", '{"path": "x'), ("read_file", {}), ("run_command", {"command": "a\0"})]
    task = await rig.run(Reply(calls=calls), "Done.", model=model)
    assert task.outcome == "completed"
    for result, cause in zip(rig.results, ["no tool named fly", "JSON", "path: Field required", "NUL"], strict=True):
        assert result.startswith("error: ") and cause in result


async def test_a_command_is_bounded_in_time_and_output(rig):
    flood = ("run_command", {"command": "echo first; yes | head -c 3000000; echo last"})
    await rig.run(Reply(calls=[flood, ("run_command", {"command": "sleep 600", "timeout_s": 0.05})]), "Done.")
    long, slow = rig.results
    assert long.startswith("exit status 0\nfirst") and long.endswith("last\n") and len(long) < 30_100
    assert "2,970,011 characters left out" in long
    assert slow.startswith("stopped at its limit")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"max_calls": 2}, "max_calls"),
        ({"max_tokens": 200}, "max_tokens"),
        ({"worker": "thrifty", "max_calls": 50}, "max_calls"),
    ],
)
async def test_a_spent_budget_fails_the_task_before_the_next_call(rig, options, limit):
    task = await rig.run(*[call("fly")] * 5, **options)
    assert (task.state, task.reason_code) == ("failed", "budget_exceeded") and limit in task.reason
    assert (len(rig.requests), task.usage.tool_calls) == (2, 1)
    await rig.follow_up(task, "Done.")
    assert rig.results[-1].startswith("cancelled")


async def test_a_budget_holds_against_a_server_that_counts_nothing(rig):
    uncounted = Reply(calls=[("fly", {})], input_tokens=0, output_tokens=0)
    task = await rig.run(uncounted, "Done.", prompt="word " * 1000, max_tokens=1000)
    assert task.reason_code == "budget_exceeded"


@EACH_API
async def test_an_answer_cut_at_the_output_limit_is_kept_but_not_completed(rig, model):
    task = await rig.run(Reply("The first half", truncated=True), model=model)
    assert (task.state, task.reason_code, task.report) == ("failed", "output_limit", "The first half")


@EACH_API
async def test_a_call_that_the_output_limit_cut_is_not_run_and_the_model_is_told_why(rig, model):
    await rig.run(Reply(calls=[("list_peers", {}), ("task_status", "")], truncated=True), "Done.", model=model)
    whole, cut = rig.results
    assert "peers" in whole and "length limit" in cut


@pytest.mark.parametrize(
    ("model", "stop"), [("main", "content_filter"), ("gpt", "content_filter"), ("claude", "refusal")]
)
async def test_the_calls_in_a_refused_answer_are_not_run(rig, model, stop):
    task = await rig.run(Reply(calls=[("list_peers", {})], stop=stop), "Done.", model=model)
    assert (task.reason_code, task.usage.tool_calls) == ("model_refused", 0)


async def test_an_answer_that_fills_the_context_is_an_overflow_and_not_the_output_limit(rig):
    task = await rig.run(Reply("Half", stop="model_context_window_exceeded"), "Done.", model="claude")
    assert (task.outcome, len(rig.requests)) == ("completed", 2)


async def test_half_a_surrogate_pair_in_an_answer_does_not_fail_the_turn(rig):
    task = await rig.run(Reply("Half \ud83d", [("read_file", '{"path": "\ud83d"}')]), DONE)
    assert (task.outcome, task.report) == ("completed", f"Half ?\n\n{DONE}")


async def test_silence_is_no_result_and_leaves_the_session_usable(rig, scripted_reminder):
    task = await rig.run("", "")
    assert task.outcome == "no_result"
    await rig.follow_up(task, "Done.")
    assert all(message["content"] for message in rig.requests[-1].messages)


async def test_a_result_that_more_work_follows_does_not_count(rig, scripted_reminder):
    early = Reply("RESULT: completed", calls=[("run_command", {"command": "false"})])
    assert (await rig.run(early, "The tests fail.", "They still do.")).outcome == "partial"


async def test_effort_reaches_each_provider_in_its_own_form(rig):
    await rig.run("Done.", reasoning_effort="high")
    await rig.run("Done.", reasoning_effort="low", model="claude")
    await rig.run("Done.", reasoning_effort="medium", model="gpt")
    refused = await rig.run(reasoning_effort="utmost")
    openai, anthropic, responses = rig.requests
    assert responses.body["reasoning"]["effort"] == "medium"
    assert (openai.model, openai.body["reasoning_effort"]) == ("main-id", "high")
    assert anthropic.body["thinking"]["type"] == "enabled"
    assert refused.state == "failed" and "low, medium, high" in refused.reason
