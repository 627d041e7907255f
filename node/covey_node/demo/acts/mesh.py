"""Starts three nodes and joins them."""

import asyncio

from covey_node.demo.nodes import Node
from covey_node.demo.stage import ORIGIN, Stage

TITLE = "Three nodes become one mesh"

# The origin has none, since a turn that a kill cuts off is not run again by itself.
_WORKERS: dict[str, dict[str, str]] = {
    ORIGIN: {},
    "desk": {"lark": "coder"},
    "rack": {"rook": "coder", "owl": "reviewer"},
}


async def play(stage: Stage) -> None:
    for name, roles in _WORKERS.items():
        settings = {worker: stage.work.settings(role, f"owner@{ORIGIN}") for worker, role in roles.items()}
        stage.nodes[name] = Node(stage.folder / name, settings)
    await asyncio.gather(*(node.start() for node in stage.nodes.values()))
    for name, node in stage.nodes.items():
        if name != ORIGIN:
            await node.client.join((await stage.client.invite()).invite)

    async def all_are_known() -> bool:
        known = [worker for worker in await stage.client.workers() if worker.state == "asleep"]
        return len(known) == sum(map(len, _WORKERS.values()))

    await stage.until(all_are_known)
    workers, rows = await stage.client.workers(), []
    for name, node in stage.nodes.items():
        address, own = (await node.client.status()).listeners["mesh"], [each for each in workers if each.node == name]
        names, sandboxes = ", ".join(f"{each.name} ({each.role})" for each in own), {each.sandbox for each in own}
        rows.append((name, str(node.pid), address, names, ", ".join(sandboxes)))
    stage.narrator.table(("node", "process", "address", "workers", "sandbox"), rows)
    stage.narrator.say("The workers are scripts, not models, and make mistakes on purpose. All else is real.")
