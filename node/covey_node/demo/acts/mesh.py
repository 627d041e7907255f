"""Starts three nodes and joins them."""

import asyncio

from covey_node.demo.nodes import Node
from covey_node.demo.stage import BYSTANDER, ORIGIN, VICTIM, Stage

TITLE = "Three nodes become one mesh"

_TESTERS = {ORIGIN: "wren", BYSTANDER: "lark", VICTIM: "rook"}


async def play(stage: Stage) -> None:
    for name, tester in _TESTERS.items():
        stage.nodes[name] = Node(stage.folder / name, {tester: stage.work.tester(name, f"owner@{ORIGIN}")})
    await asyncio.gather(*(node.start() for node in stage.nodes.values()))
    for name in (BYSTANDER, VICTIM):
        await stage.nodes[name].client.join((await stage.client.invite()).invite)

    async def all_are_known() -> bool:
        return sum(worker.state == "asleep" for worker in await stage.client.workers()) == len(_TESTERS)

    await stage.until(all_are_known)
    workers = {worker.node: worker for worker in await stage.client.workers()}
    rows = []
    for name, node in stage.nodes.items():
        address, worker = (await node.client.status()).listeners["mesh"], workers[name]
        rows.append((name, str(node.pid), address, worker.name, worker.role, worker.sandbox))
    stage.narrator.table(("node", "process", "address", "worker", "role", "sandbox"), rows)
    stage.narrator.say(f"{BYSTANDER} and {VICTIM} each joined with an invite from {ORIGIN}. The links use mutual TLS.")
