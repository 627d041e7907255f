"""Wires the care of users and their tokens."""

from covey_node.app.core import Core
from covey_node.operations.accounts import Accounts


def install(core: Core) -> None:
    async def start() -> None:
        core.tokens.review()

    async def stop() -> None:
        core.tokens.stop()

    def drop_ended_tokens() -> None:
        core.store.post(core.mesh.founder.drop_ended_tokens)

    core.operations.add(Accounts(core.store, core.mesh, core.mentions))
    core.node_probes.append(core.mentions.probe)
    core.tokens.on_overdue.append(drop_ended_tokens)
    core.on_started.append(start)
    core.on_stopping.append(stop)
