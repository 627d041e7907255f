import threading

import pytest

from covey_node.agents.model.policy import Wish, candidates
from covey_node.agents.model.settings import ModelSettings
from covey_node.workers.turn import TurnFailed
from tests.agents.model.rig import agent
from tests.cluster import until_task
from tests.scripted_model import Error, Reply, call

APPROVED = {"models.first.allow_subagent_use": True, "models.third.allow_subagent_use": True}


def _models(*approved):
    chains = {"a": ["b", "d"], "b": ["c", "a"], "c": [], "d": ["a"]}
    return {name: ModelSettings(fallbacks=rest, allow_subagent_use=name in approved) for name, rest in chains.items()}


@pytest.mark.parametrize(
    ("approved", "wish", "chain"),
    [
        ("", Wish(delegated=True), "abcd"),
        ("", Wish(usual="c"), "c"),
        ("", Wish("d", "c", delegated=True), "dabc"),
        ("c", Wish("a"), "abcd"),
        ("cd", Wish(usual="a", delegated=True), "c"),
        ("cd", Wish(usual="d", delegated=True), "dc"),
    ],
)
def test_the_chain_holds_each_allowed_model_once_in_order(approved, wish, chain):
    assert candidates(_models(*approved), wish) == list(chain)


@pytest.mark.parametrize(
    ("models", "named", "code"),
    [({}, "", "no_model"), (_models(), "z", "unknown_model"), (_models("c"), "a", "model_not_allowed")],
)
def test_a_model_that_cannot_be_had_is_never_replaced_silently(models, named, code):
    with pytest.raises(TurnFailed) as failure:
        candidates(models, Wish(named, delegated=True))
    assert failure.value.code == code


async def _delegating(rig, *child_answers, **arguments):
    """A parent that delegates once, and ends its turn until the child has ended."""
    child_mark = rig.mark[::-1]
    rig.server.script(*child_answers, when=lambda request: request.prompts[0] == child_mark)
    delegate = call("delegate", worker="agent", prompt=child_mark, task_id=child_mark, **arguments)
    return await rig.send(delegate, call("wait_for_tasks", task_ids=[child_mark]), "Waiting.", "Done."), child_mark


def _models_asked(rig, mark):
    return [request.model for request in rig.server.asked(lambda request: request.prompts[:1] == [mark])]


async def test_delegated_work_starts_on_the_first_approved_model_and_fails_over_past_the_others(rig):
    async with rig.settings(APPROVED):
        parent, child = await _delegating(rig, call("fly"), Error(500), "Done.")
        await rig.client.wait(parent.task_id)
        assert (await rig.client.wait(child)).outcome == "completed"
    assert _models_asked(rig, child) == ["first", "first", "third"]
    assert set(_models_asked(rig, rig.mark)) == {"main-id"}


async def test_the_parents_handoff_says_that_the_model_was_not_approved(rig):
    async with rig.settings(APPROVED):
        parent, child = await _delegating(rig, model="second")
        await rig.client.wait(parent.task_id)
    assert (await rig.client.get(child)).reason_code == "model_not_allowed" and not _models_asked(rig, child)
    assert "the model second is not approved for delegated work" in rig.requests[-1].text


async def test_a_budget_spans_the_turns_of_an_attempt(rig):
    hold = threading.Event()
    async with rig.settings({"workers.agent.max_calls": 3}):
        parent, _ = await _delegating(rig, Reply("Done.", hold=hold))
        await until_task(rig.client, parent.task_id, "waiting")
        hold.set()
        task = await rig.client.wait(parent.task_id)
    assert (task.reason_code, task.turns, task.usage.model_calls) == ("budget_exceeded", 2, 3)


async def test_an_approval_given_in_the_middle_of_a_turn_holds_from_the_next_request(rig):
    hold = threading.Event()
    parent, child = await _delegating(rig, Reply("Begun.", [("fly", {})], hold=hold), "Done.")
    await until_task(rig.client, parent.task_id, "waiting")
    await until_task(rig.client, child, lambda task: task.report)
    async with rig.settings({"models.third.allow_subagent_use": True}):
        hold.set()
        await rig.client.wait(parent.task_id)
    assert _models_asked(rig, child) == ["main-id", "third"]


async def test_a_planner_killed_while_it_waits_finishes_with_its_remote_coders_handoff(rig, node, nodes, workspace):
    models = {"own": {"base_url": rig.server.url}}
    front = nodes.node("front", models=models, workers={"lead": agent(role="planner", persistent=True)})
    hold, child = threading.Event(), rig.mark[::-1]
    report = "RESULT: completed\nSUMMARY: The greeting is written.\nEVIDENCE:\n- file: hello.txt\nNEXT: none"
    writing = Reply("Writing.", [("write_file", {"path": child, "content": "hello"})], hold=hold)
    rig.server.script(writing, report, when=lambda request: request.prompts[0] == child)

    async with rig.settings(APPROVED | {"workers.rook": agent(role="coder", workspace=str(workspace), users=["*"])}):
        async with front.client() as there:
            await there.join((await rig.client.invite()).invite)
            delegate = call("delegate", worker="coder", prompt=child, task_id=child, required=True)
            rig.server.script(delegate, "I wait.", "RESULT: completed\nSUMMARY: All done.", when=rig.mark)
            sent = await there.send("planner", rig.mark)
            await until_task(there, sent.task_id, "waiting")
            await until_task(there, child, "running")
        front.kill()
        hold.set()
        await front.restart()
        async with front.client() as there:
            task, coder = await there.wait(sent.task_id), await there.get(child)
            # Work that a peer's user sends directly is delegated work here too.
            direct = await there.run("rook@a", "hello", model="second")
    front.kill()

    assert (task.outcome, task.summary, task.turns, task.usage.model_calls) == ("completed", "All done.", 2, 3)
    assert (coder.node, coder.requirement.state, coder.usage.model) == ("a", "satisfied", "first")
    assert (workspace / child).read_text() == "hello" and len(_models_asked(rig, child)) == 2
    request, handoff = rig.requests[-1].prompts
    assert request == rig.mark and "not the user's words" in handoff
    assert all(fact in handoff for fact in (child, "The greeting is written.", "hello.txt"))
    assert direct.reason_code == "model_not_allowed"
