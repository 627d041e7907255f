"""Wires what `covey doctor` asks about the node itself."""

import os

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

    async def trash() -> list[Probe]:
        remedy = "Remove it as root, after unmounting whatever is mounted in it. Nothing waits for that."
        return [
            Probe(check="trash", result="warn", text=f"{path} cannot be removed whole ({why})", remedy=remedy)
            for path, why in core.folders.trash.stuck.items()
            if os.path.lexists(path)
        ]

    core.node_probes += [shortages, trash]
    core.operations.add(NodeProbing(core.catalog, core.node_probes))
    core.operations.add(aside := Aside(core.store, core.changes))
    core.overview.status_parts.append(aside.add_to_status)
