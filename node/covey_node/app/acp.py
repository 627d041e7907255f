"""Wires the `acp` runner, the answers to its requests for permission, and the probes of `covey doctor`."""

import asyncio
import importlib

from covey_node.app.core import Core
from covey_node.approvals.requests import Approvals
from covey_node.operations.approvals import Approving
from covey_node.operations.probing import Probing
from covey_node.workers import probes
from covey_node.workers.turn import ActiveTurn


def install(core: Core) -> None:
    approvals = Approvals(core.store, core.clock, core.family)

    async def run(turn: ActiveTurn) -> None:
        await _import_sdk()
        from covey_node.agents.acp import runner

        await runner.run(turn, approvals.for_turn(turn))

    async def probe(turn: ActiveTurn) -> str:
        await _import_sdk()
        from covey_node.agents.acp import runner

        return await runner.probe(turn)

    core.runners["acp"] = run
    core.operations.add(Approving(core.store, core.finder, approvals))
    core.probes["acp"] = probe
    core.operations.add(Probing(probes.Prober(core.host, core.store, core.ledger, core.reports, core.probes)))


async def _import_sdk() -> None:
    """The first import takes about a second, in which the event loop has other work."""
    await asyncio.to_thread(importlib.import_module, "covey_node.agents.acp.runner")
