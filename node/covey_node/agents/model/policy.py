"""Which named models a piece of work may use, and in what order."""

from collections.abc import Mapping
from dataclasses import dataclass

from covey_node.agents.model.settings import ModelSettings
from covey_node.workers.turn import TurnFailed


@dataclass(frozen=True, slots=True)
class Wish:
    named: str = ""
    """What the task asks for, which is never replaced silently."""
    usual: str = ""
    """The worker's model."""
    delegated: bool = False


def eligible(models: Mapping[str, ModelSettings], *, delegated: bool) -> list[str]:
    approved = [name for name, model in models.items() if model.allow_subagent_use]
    return approved if delegated and approved else list(models)


def candidates(models: Mapping[str, ModelSettings], wish: Wish) -> list[str]:
    """The model to ask, and then its fallbacks."""
    allowed = eligible(models, delegated=wish.delegated)
    if not allowed:
        raise TurnFailed("no_model", "this node has no models; add one with `covey model add`")
    if wish.named and wish.named not in allowed:
        advice = f"name one of {', '.join(allowed)}, or none"
        if wish.named in models:
            raise TurnFailed(
                "model_not_allowed",
                f"the model {wish.named} is not approved for delegated work (allow_subagent_use); {advice}",
            )
        raise TurnFailed("unknown_model", f"the worker's node has no model named {wish.named}; {advice}")
    chain: dict[str, None] = {}
    pending = [wish.named or (wish.usual if wish.usual in allowed else allowed[0])]
    while pending:
        if (name := pending.pop()) not in chain:
            chain[name] = None
            pending += reversed(models[name].fallbacks)
    return [name for name in chain if name in allowed]
