"""The settings of watchers, of the proof that closes them, and of notifications."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from covey.v1.task_pb2 import Task
from covey_node.settings.section import Section

_YEAR_MINUTES = 366 * 24 * 60


def _host(name: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise ValueError(f"{name!r} must be a bare host name, such as example.com, which covers its subdomains too")
    return name.lower()


def _target(url: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9]+://\S*", url):
        # It is not quoted, since it may hold a secret.
        raise ValueError("must be an apprise URL with no spaces, such as jsons://example.com/hook")
    return url


ProofType = Literal["test", "output", "link", "verified"]
Host = Annotated[str, AfterValidator(_host)]
Target = Annotated[str, AfterValidator(_target)]


class EvidenceRule(Section):
    accept: tuple[ProofType, ...] = Field(min_length=1)
    """The sorts of proof, of which any one closes the watcher."""
    min_output_chars: int | None = Field(default=None, ge=1, le=10_000)
    """Takes the place of `watchers.min_output_chars` for this rule."""
    link_hosts: tuple[Host, ...] | None = None
    """Takes the place of `watchers.link_hosts` for this rule."""


class DecisionSettings(Section):
    mode: Literal["off", "shadow", "active"] = "off"
    """`shadow` only records what the model says. `active` also leaves a needless watcher off."""
    model: str = ""
    """The named model that is asked whether a task carries a deadline, a promise or a hand-off."""
    no_below: float = Field(default=0.2, ge=0, le=1)
    """The chance below which the answer counts as no."""

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.mode != "off" and not self.model:
            raise ValueError(f"mode {self.mode} needs `model`, the name of a model")
        return self


class WatcherSettings(Section):
    enabled: bool = True
    """Whether new tasks get a watcher. Those that have one keep it."""
    default_due_minutes: float = Field(default=120, gt=0, le=_YEAR_MINUTES)
    """When a task that has no due time of its own is overdue. A wait in a queue that moves does not count."""
    escalate_after_minutes: float = Field(default=30, ge=0, le=_YEAR_MINUTES)
    """How long the delegating worker has, after its alert, before the user is notified."""
    done_signal: Literal["result", "explicit"] = "result"
    """Whether a reply closes a watcher, or only a done signal."""
    skip_channels: tuple[str, ...] = ()
    """Tasks from these channels are not watched."""
    min_output_chars: int = Field(default=40, ge=1, le=10_000)
    """The least that an `output` proof must have."""
    link_hosts: tuple[Host, ...] = ()
    """A `link` proof must be on one of these hosts or their subdomains. Empty allows any."""
    evidence: dict[str, EvidenceRule] = Field(default_factory=dict)
    """The proof that closes a watcher, by task type or else by kind."""
    notify: dict[str, tuple[Target, ...]] = Field(default_factory=dict)
    """For each user (`owner` is this node's), the apprise URLs that their notifications go to."""
    decision: DecisionSettings = Field(default_factory=DecisionSettings)

    def rule_for(self, task: Task) -> EvidenceRule | None:
        return (self.evidence.get(task.type) or self.evidence.get(task.kind)) if self.evidence else None

    def needs_signal(self, task: Task) -> bool:
        return self.done_signal == "explicit" or (bool(self.evidence) and self.rule_for(task) is not None)
