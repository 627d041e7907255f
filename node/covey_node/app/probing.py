"""Wires what `covey doctor` asks about the node itself."""

from covey_node.app.core import Core
from covey_node.operations.probing import NodeProbing


def install(core: Core) -> None:
    core.operations.add(NodeProbing(core.catalog, core.node_probes))
