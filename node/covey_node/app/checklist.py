"""Wires the checklist."""

from covey_node.app.core import Core
from covey_node.checklist.writing import Checklist, stands_for
from covey_node.operations.draining import counted
from covey_node.operations.homes import Homes
from covey_node.operations.items import Items


def install(core: Core) -> None:
    checklist = Checklist(core.name, core.store, core.clock, core.changes)
    core.on_recovering.append(checklist.expire_leases)
    core.pruning.keepers.append(stands_for)
    core.draining.residents["items"] = counted("FROM items WHERE status != 'done'")
    core.operations.add(Items(core.store, checklist, Homes(core.name, core.mesh.links, core.forwarding)))
