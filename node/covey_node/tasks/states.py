"""What an ending means."""

from covey.words import ENDINGS, Outcome, RequirementState, State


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
