"""The kinds of task, and what holds for each."""

from enum import Flag, StrEnum, auto

from covey.v1.task_pb2 import Task
from covey.words import ORDER, REVIEW, Upkeep


class Kind(StrEnum):
    # Sent by a user, by another task, and by a schedule.
    DISPATCH = "dispatch"
    DELEGATION = "delegation"
    CRON = "cron"
    MESSAGE = "message"
    # The task underneath a run of a work order.
    RUN = ORDER
    # These a node starts by itself.
    ALERT = "alert"
    REVIEW = REVIEW
    CANDIDATE = "candidate"
    CLOSING = Upkeep.CLOSING.value
    FREE_TIME = Upkeep.FREE_TIME.value


class Trait(Flag):
    # Someone asked for it, so they are told if it is cut off, and its session is owed a closing turn.
    ASKED_FOR = auto()
    WATCHED = auto()
    # It asks for a change, so a profile judges it even if it made none. Whatever changes a checkout is judged too.
    CHECKED = auto()
    RETRYABLE = auto()
    # Its worker may say that the work goes on after the answer.
    MAY_WAIT = auto()
    MAY_DELEGATE = auto()
    # Its turn may stand still until the user allows something.
    MAY_ASK = auto()
    # If it ends `blocked`, the user is to answer. A child is left to its parent.
    ANSWERED_BY_USER = auto()

    # An enum's own is a Python function, and `has` is asked several times for each task.
    __hash__ = object.__hash__


_WORK = Trait.ASKED_FOR | Trait.RETRYABLE | Trait.MAY_WAIT | Trait.MAY_DELEGATE | Trait.MAY_ASK
TRAITS: dict[str, Trait] = {
    Kind.DISPATCH: _WORK | Trait.WATCHED | Trait.CHECKED | Trait.ANSWERED_BY_USER,
    Kind.DELEGATION: _WORK | Trait.WATCHED | Trait.CHECKED,
    Kind.CRON: _WORK | Trait.WATCHED | Trait.CHECKED | Trait.ANSWERED_BY_USER,
    Kind.MESSAGE: _WORK | Trait.ANSWERED_BY_USER,
    Kind.RUN: Trait.ASKED_FOR | Trait.WATCHED | Trait.MAY_DELEGATE | Trait.MAY_ASK,
    Kind.ALERT: Trait.RETRYABLE | Trait.MAY_DELEGATE | Trait.MAY_ASK,
    Kind.REVIEW: Trait.MAY_ASK,
    Kind.CANDIDATE: Trait.CHECKED | Trait.MAY_DELEGATE | Trait.MAY_ASK,
    Kind.CLOSING: Trait.RETRYABLE,
    Kind.FREE_TIME: Trait.RETRYABLE,
}
# An origin starts these for another of its tasks, each in a session of its own.
SIDE_KINDS = frozenset({Kind.REVIEW, Kind.CANDIDATE})
# By number, since a flag is slow to hash.
_KINDS_WITH = {trait.value: frozenset(kind for kind, traits in TRAITS.items() if trait in traits) for trait in Trait}


def has(task: Task, trait: Trait) -> bool:
    return task.kind in _KINDS_WITH[trait._value_]
