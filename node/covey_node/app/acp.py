"""Wires the `acp` runner, the answers to its requests for permission, and the probes of `covey doctor`."""

from covey_node.app.core import Core
from covey_node.approvals.requests import Approvals
from covey_node.loading import lazily
from covey_node.operations.approvals import Approving
from covey_node.operations.probing import Probing

_RUNNER = "covey_node.agents.acp.runner"


def install(core: Core) -> None:
    approvals = Approvals(core.store, core.clock, core.family)
    run = lazily(_RUNNER, "run")
    core.runners["acp"] = core.setbacks.guarding(lambda turn: run(turn, approvals.for_turn(turn)))
    core.probes["acp"], core.trials["acp"] = lazily(_RUNNER, "probe"), lazily(_RUNNER, "trial")
    core.operations.add(Approving(core.store, core.finder, approvals, lambda *answer: core.answer_review(*answer)))
    core.operations.add(Probing(core.prober, core.catalog, core.lapses))
