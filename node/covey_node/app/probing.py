"""Wires what `covey doctor` asks about the node itself."""

from covey.v1.probe_pb2 import Probe
from covey_node.app.core import Core
from covey_node.operations.aside import Aside
from covey_node.operations.probing import NodeProbing


def install(core: Core) -> None:
    async def shortages() -> list[Probe]:
        remedy = "Free some, or raise the limit. Tasks wait meanwhile, and go on by themselves."
        return [
            Probe(check="machine", result="fail", text=f"is short of {resource}", remedy=remedy)
            for resource in core.shortages.survey()
        ]

    core.node_probes.append(shortages)
    core.operations.add(NodeProbing(core.catalog, core.node_probes))
    core.operations.add(aside := Aside(core.store, core.changes))
    core.overview.status_parts.append(aside.add_to_status)
