from hypothesis import given, settings
from hypothesis import strategies as st

from covey import ENDINGS, Outcome, State
from covey.words import OPEN_STATES, CancelCause, RequirementState
from covey_node.tasks.dependencies import Need, Verdict, judge
from covey_node.tasks.kinds import TRAITS, Kind
from covey_node.tasks.lifecycle import RULES, TABLE, Event
from covey_node.tasks.states import outcome_of, requirement_of
from covey_node.tasks.stopping import EVENT_OF_CAUSE
from tests.cluster import ROOT

seeded = settings(derandomize=True, deadline=None, max_examples=200)
endings = st.sampled_from(sorted(ENDINGS))
reported = st.sampled_from(["", Outcome.COMPLETED, Outcome.PARTIAL, Outcome.BLOCKED, Outcome.FAILED])
# Within one attempt.
ONWARD = {state: {to for (was, _), to in TABLE.items() if was == state and was in OPEN_STATES} for state in State}


@seeded
@given(st.data())
def test_any_walk_ends_at_most_once_and_what_may_have_acted_is_never_called_not_run(data):
    walk = [State.QUEUED]
    while ONWARD[walk[-1]] and len(walk) < 30:
        walk.append(data.draw(st.sampled_from(sorted(ONWARD[walk[-1]]))))
    assert not ENDINGS & set(walk[:-1])
    if walk[-1] in (State.COMPLETED, State.TIMED_OUT):
        # The work of a best-of task is done by its candidates.
        assert State.RUNNING in walk or (walk[-2], walk[-1]) == (TABLE[State.QUEUED, Event.FAN_OUT], State.COMPLETED)
    if walk[-1] == State.NOT_RUN:
        assert walk[-2] == State.QUEUED


def test_only_a_queued_task_starts_and_every_open_one_can_be_stopped():
    assert [was for (was, _), to in TABLE.items() if to == State.RUNNING] == [State.QUEUED]
    for state in OPEN_STATES:
        assert TABLE[state, EVENT_OF_CAUSE[CancelCause.ASKED]] == State.CANCELLED
        assert TABLE[state, EVENT_OF_CAUSE[CancelCause.DROPPED]] == State.DROPPED


def test_only_another_attempt_leaves_an_ending():
    assert {event for was, event in TABLE if was in ENDINGS} == {Event.RETRY, Event.RECHECK}


@seeded
@given(endings, reported)
def test_what_a_worker_wrote_counts_only_if_its_task_completed(ending, word):
    outcome = outcome_of(ending, word)
    if ending == State.COMPLETED:
        assert outcome == (word or "no_result")
    else:
        assert outcome == ("cancelled" if ending in ("cancelled", "dropped") else "failed")
    satisfied = requirement_of(ending, outcome) == RequirementState.SATISFIED
    assert satisfied == (ending == word == "completed")


@seeded
@given(st.sampled_from(sorted(State)), reported)
def test_after_needs_success_and_after_any_only_an_ending(state, word):
    succeeded = state in ENDINGS and outcome_of(state, word) == Outcome.COMPLETED
    after, after_any = (judge(need, state, held=False, succeeded=succeeded) for need in (Need.AFTER, Need.AFTER_ANY))
    assert after_any == (Verdict.MET if state in ENDINGS else Verdict.OPEN)
    assert (after == Verdict.MET) == (state == word == "completed")
    assert (after == Verdict.OPEN) == (state in OPEN_STATES)


def test_the_docs_draw_the_table():
    def named(states):
        return {OPEN_STATES: ["open"], ENDINGS: ["ended"]}.get(states) or [state for state in State if state in states]

    arrows = [f"  {was} --> {to}: {event}" for states, event, to in RULES for was in named(states)]
    assert "\n".join(arrows) + "\n```" in (ROOT / "docs/architecture.md").read_text(), "\n".join(arrows)


def test_every_kind_has_its_traits():
    assert set(TRAITS) == set(Kind)
