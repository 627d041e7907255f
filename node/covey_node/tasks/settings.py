"""The settings of tasks and of delegation."""

from pydantic import Field

from covey.limits import MAX_ID_CHARS, MAX_TIMEOUT_S
from covey_node.settings.section import Section


class TaskSettings(Section):
    timeout_s: float = Field(default=1800, gt=0, le=MAX_TIMEOUT_S)
    """The time limit of a turn, unless its task or worker has one. Time in the queue does not count."""
    keep_days: float = Field(default=30, gt=0, le=36_500)
    """How long an ended task, and so its id, is remembered."""
    max_open: int = Field(default=200_000, ge=1, le=10_000_000)
    """The most open tasks that one user may have on this node."""
    review_rounds: int = Field(default=3, ge=1, le=100)
    """How many reviews by a worker an attempt may have. If the last asks for changes, the task fails."""
    default_origin: str = Field(default="", max_length=MAX_ID_CHARS)
    """The node to which this one hands over what its users send, unless `--origin` names another. Empty keeps it."""


class DelegationSettings(Section):
    max_depth: int = Field(default=4, ge=0, le=32)
    """How many ancestors a task may have."""
    max_running_children: int = Field(default=4, ge=1, le=100_000)
    """How many children of one parent are under way at once. The rest queue."""
    max_turns: int = Field(default=3, ge=0, le=100)
    """How often a parent that tries to finish over unmet required work is resumed before the user is asked."""
    max_resumes: int = Field(default=1000, ge=1, le=1_000_000)
    """How often one attempt may be resumed in all."""
    handoff_chars: int = Field(default=16_000, ge=500, le=1_000_000)
    """The size budget of the handoffs that a turn starts with."""
