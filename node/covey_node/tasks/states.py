"""Every legal change of a task's state, and what an ending means."""

from covey.words import ENDINGS, CancelCause, Outcome, RequirementState, State

# A restore interrupts even a queued task, since that may have run after the copy was made.
_STOPS = {State.FAILED, State.CANCELLED, State.DROPPED, State.INTERRUPTED}

# An origin's copy may skip steps, since it is told only how the task stood at each of the executor's commits.
TRANSITIONS: dict[str, frozenset[State]] = {
    State.QUEUED: frozenset({State.RUNNING, State.NOT_RUN, *_STOPS}),
    State.RUNNING: frozenset(
        {
            State.QUEUED,
            State.WAITING,
            State.CHECKING,
            State.COMPLETED,
            State.TIMED_OUT,
            State.INTERRUPTED,
            *_STOPS,
        }
    ),
    State.WAITING: frozenset({State.QUEUED, *_STOPS}),
    State.CHECKING: frozenset({State.QUEUED, State.COMPLETED, *_STOPS}),
    # Only a retry leaves an ending, and it is another attempt.
    **dict.fromkeys(ENDINGS, frozenset()),
}

ENDING_OF_CAUSE: dict[str, State] = {
    CancelCause.ASKED: State.CANCELLED,
    CancelCause.PARENT_STOPPED: State.CANCELLED,
    CancelCause.REMOVED: State.CANCELLED,
    CancelCause.DROPPED: State.DROPPED,
    CancelCause.DEADLINE: State.TIMED_OUT,
    CancelCause.SHUTDOWN: State.INTERRUPTED,
}


def outcome_of(ending: str, reported: str) -> str:
    """What a worker wrote counts only if its task completed."""
    if ending == State.COMPLETED:
        return reported or Outcome.NO_RESULT
    return Outcome.CANCELLED if ending in (State.CANCELLED, State.DROPPED) else Outcome.FAILED


def requirement_of(state: str, outcome: str) -> RequirementState:
    if state not in ENDINGS:
        return RequirementState.PENDING
    if state == State.INTERRUPTED:
        return RequirementState.INDETERMINATE
    if state == State.TIMED_OUT:
        return RequirementState.TIMED_OUT
    if outcome == Outcome.CANCELLED:
        return RequirementState.CANCELLED
    return RequirementState.SATISFIED if outcome == Outcome.COMPLETED else RequirementState.FAILED
