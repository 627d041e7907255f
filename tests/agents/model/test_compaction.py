import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai import messages as ai

from covey_node.agents.model.compaction import compacted, size_chars
from tests.agents.model.rig import OVERFLOW
from tests.scripted_model import Error, call


@pytest.mark.parametrize(
    ("model", "overflow"),
    [
        ("main", OVERFLOW),
        ("main", Error(400, "This model's maximum context length is 4096 tokens. However, you requested 5000")),
        ("main", Error(400, "request (9 tokens) exceeds the available context size", type="exceed_context_size_error")),
        ("main", Error(500, "Context size has been exceeded.")),
        ("claude", Error(400, "prompt is too long: 9 tokens > 8 maximum", type="invalid_request_error")),
        ("claude", Error(413, "Request exceeds the maximum size", type="request_too_large")),
    ],
)
async def test_an_overflow_is_compacted_and_tried_once_more(rig, model, overflow):
    task = await rig.run(call("run_command", command="seq 5000"), overflow, "Done.", model=model)
    _, whole, compact = rig.requests
    assert (task.outcome, task.usage.tool_calls) == ("completed", 1)
    assert len(compact.text) < len(whole.text) / 2
    assert compact.prompts == [rig.mark] and compact.tool_results[0].endswith("4999\n5000\n")


async def test_a_second_overflow_fails_with_advice_and_the_session_lives_on(rig):
    task = await rig.run(OVERFLOW, OVERFLOW, "Never asked for.", prompt="word " * 20_000)
    assert (task.state, task.reason_code, len(rig.requests)) == ("failed", "context_limit", 2)
    assert "shorter prompt" in task.reason and "RAW" not in task.reason

    second = await rig.follow_up(task, OVERFLOW, "Done.")
    assert second.outcome == "completed" and len(rig.requests[-1].text) < 5000
    await rig.follow_up(second, "Done.")
    assert len(rig.requests[-1].text) < 5000


def test_a_second_compaction_still_tells_of_the_task_before():
    def turn(prompt):
        return [ai.ModelRequest([ai.UserPromptPart(prompt)]), ai.ModelResponse([ai.TextPart("Done.")])]

    once = compacted([*turn("first"), *turn("second")], 1000, "second")
    (request,) = compacted([*once, turn("third")[0]], 1000, "third")
    assert "- you were told: second\n- you said: Done.\n" in request.parts[0].content


_sizes = st.sampled_from([1, 300, 30_000])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.lists(st.lists(st.tuples(_sizes, _sizes), min_size=1, max_size=3), max_size=5), min_size=1, max_size=3)
)
def test_a_compacted_history_is_small_keeps_the_task_and_pairs_every_call(turns):
    messages = []
    for steps in turns:
        messages.append(ai.ModelRequest([ai.UserPromptPart("an old task")]))
        for step in steps:
            calls = [ai.ToolCallPart("tool", "a" * asked) for asked, _ in step]
            messages.append(ai.ModelResponse(calls))
            for made, (_, answered) in zip(calls, step, strict=True):
                messages.append(ai.ModelRequest([ai.ToolReturnPart("tool", "r" * answered, made.tool_call_id)]))
    room_chars = size_chars(messages) // 4

    first, *rest = result = compacted(messages, room_chars, "the task")
    parts = [part for message in rest for part in message.parts]
    called, answered = ([p.tool_call_id for p in parts if p.part_kind == kind] for kind in ("tool-call", "tool-return"))
    assert first.parts[0].content.endswith("the task")
    assert called == answered
    assert size_chars(result) <= room_chars + 2500
