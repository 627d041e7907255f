"""The fixed words of task records. Each equals the string that the wire carries."""

from enum import StrEnum

# Before a task's id in `TaskSpec.base`, where the id alone could name a commit.
TASK = "task:"


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    CHECKING = "checking"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    NOT_RUN = "not_run"
    DROPPED = "dropped"


OPEN_STATES = frozenset({State.QUEUED, State.RUNNING, State.WAITING, State.CHECKING})
ENDINGS = frozenset(State) - OPEN_STATES


class Upkeep(StrEnum):
    """The kinds of task that a node starts by itself, for a worker to tend its memory."""

    CLOSING = "closing"
    FREE_TIME = "free_time"


UPKEEP = frozenset(Upkeep)


# The kind of the task underneath a run of a work order.
ORDER = "order"
# The kind of the task in which a worker reviews another's, and of the `Attention` entry of work that its user reviews.
REVIEW = "review"
# The kind of the `Attention` entry of an open task whose executor cannot be reached.
UNREACHABLE = "unreachable"
# The label of work that passes its checks, at a cost to old tests which its user has not allowed.
NEEDS_APPROVAL = "needs_approval"
# As a reviewer: the task's user.
ME = "me"
# In a worker's `users`: the owners of all member nodes.
OWNERS = "owner@*"


class Outcome(StrEnum):
    COMPLETED = "completed"
    PARTIAL = "partial"
    BLOCKED = "blocked"
    FAILED = "failed"
    CANCELLED = "cancelled"
    NO_RESULT = "no_result"


class CancelCause(StrEnum):
    ASKED = "asked"
    PARENT_STOPPED = "parent_stopped"
    DEADLINE = "deadline"
    SHUTDOWN = "shutdown"
    DROPPED = "dropped"
    REMOVED = "removed"
    EVICTED = "evicted"


class LandingState(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    TESTING = "testing"
    SENT_BACK = "sent_back"
    PASSED = "passed"
    LANDED = "landed"
    LEFT_OUT = "left_out"


class RequirementState(StrEnum):
    PENDING = "pending"
    SATISFIED = "satisfied"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    INDETERMINATE = "indeterminate"


class ReviewStatus(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    CHANGES = "changes"
    NO_VERDICT = "no_verdict"
    OUT_OF_DATE = "out_of_date"


class CandidateVerdict(StrEnum):
    PENDING = "pending"
    FAILED = "failed"
    UNCHANGED = "unchanged"
    PASSED = "passed"
    REJECTED = "rejected"
    CHOSEN = "chosen"


def how_to_list(worker: str) -> str:
    return f"""Its owner lets a user in with `covey config set workers.{worker}.users '["{OWNERS}", "NAME"]'`."""
