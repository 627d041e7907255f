"""Wires what `covey doctor` asks about the node itself."""

from covey_node.app.core import Core
from covey_node.operations.aside import Aside
from covey_node.operations.probing import NodeProbing


def install(core: Core) -> None:
    core.operations.add(NodeProbing(core.catalog, core.node_probes))
    core.operations.add(aside := Aside(core.store, core.changes))
    core.overview.status_parts.append(aside.add_to_status)
