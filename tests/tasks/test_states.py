from hypothesis import given, settings
from hypothesis import strategies as st

from covey import ENDINGS, Outcome, State, Task
from covey.words import OPEN_STATES, CancelCause, RequirementState
from covey_node.tasks.readiness import Need, Verdict, judge
from covey_node.tasks.states import ENDING_OF_CAUSE, TRANSITIONS, outcome_of, requirement_of
from tests.cluster import ROOT

seeded = settings(derandomize=True, deadline=None, max_examples=200)
endings = st.sampled_from(sorted(ENDINGS))
reported = st.sampled_from(["", Outcome.COMPLETED, Outcome.PARTIAL, Outcome.BLOCKED, Outcome.FAILED])


@seeded
@given(st.data())
def test_any_walk_ends_at_most_once_and_what_may_have_acted_is_never_called_not_run(data):
    walk = [State.QUEUED]
    while TRANSITIONS[walk[-1]] and len(walk) < 30:
        walk.append(data.draw(st.sampled_from(sorted(TRANSITIONS[walk[-1]]))))
    assert not ENDINGS & set(walk[:-1])
    if walk[-1] in (State.COMPLETED, State.TIMED_OUT):
        assert State.RUNNING in walk
    if walk[-1] == State.NOT_RUN:
        assert walk[-2] == State.QUEUED


def test_only_a_queued_task_starts_and_every_open_one_can_be_stopped():
    assert set(TRANSITIONS) == set(State)
    assert [state for state, onward in TRANSITIONS.items() if State.RUNNING in onward] == [State.QUEUED]
    for state in OPEN_STATES:
        assert {ENDING_OF_CAUSE[CancelCause.ASKED], ENDING_OF_CAUSE[CancelCause.DROPPED]} <= TRANSITIONS[state]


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
    upstream = Task(state=state, outcome=outcome_of(state, word) if state in ENDINGS else "")
    after, after_any = (judge(need, upstream, held=False) for need in (Need.AFTER, Need.AFTER_ANY))
    assert after_any == (Verdict.MET if state in ENDINGS else Verdict.OPEN)
    assert (after == Verdict.MET) == (state == word == "completed")
    assert (after == Verdict.OPEN) == (state in OPEN_STATES)


def test_the_docs_show_the_table():
    page = (ROOT / "docs/architecture.md").read_text()
    for state in OPEN_STATES:
        onward = ", ".join(f"`{other}`" for other in State if other in TRANSITIONS[state])
        assert f"| `{state}` | {onward} |" in page
