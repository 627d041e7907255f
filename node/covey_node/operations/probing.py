"""Trying a worker's back end, and what it needs of its node."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence

from covey.v1.probe_pb2 import Probe, ProbeList, ProbeNodeRequest, ProbeWorkerRequest
from covey_node.operations.registry import operation
from covey_node.users.callers import Caller
from covey_node.workers.catalog import Catalog
from covey_node.workers.fitness import works_on_code
from covey_node.workers.lapses import Lapses
from covey_node.workers.probes import NodeProbe, Prober
from covey_node.workspaces import diagnosis

_RESTART = (
    "A node keeps the environment that it was started in. Restart it from this shell, or set them in its service."
)


class Probing:
    def __init__(self, prober: Prober, catalog: Catalog, lapses: Lapses) -> None:
        self._prober, self._catalog, self._lapses = prober, catalog, lapses

    @operation("ProbeWorker")
    async def probe(self, caller: Caller, request: ProbeWorkerRequest) -> Probe:
        caller.require_admin("start a worker's back end")
        if request.worker in self._catalog.lapses:
            await self._lapses.works(request.worker)
        return await self._prober.probe(request.worker, caller.scope)


class NodeProbing:
    def __init__(self, catalog: Catalog, others: Sequence[NodeProbe]) -> None:
        self._catalog, self._others, self._started_at = catalog, others, time.time()

    @operation("ProbeNode")
    async def probe(self, caller: Caller, request: ProbeNodeRequest) -> ProbeList:
        caller.require_admin("look at the node's surroundings")
        found = await asyncio.to_thread(
            self._installed, any(map(works_on_code, self._catalog.worker_settings().values()))
        )
        found += self._variables(request)
        for other in self._others:
            found += await other()
        return ProbeList(probes=found)

    def _installed(self, needs_git: bool) -> list[Probe]:
        from covey_node import installation

        found = [installation.libraries(self._started_at), installation.git(needed=needs_git)]
        return [*found, diagnosis.of_sandbox(), *diagnosis.of_limits(self._catalog.limits())]

    def _variables(self, request: ProbeNodeRequest) -> Iterator[Probe]:
        passed = {name for worker in self._catalog.worker_settings().values() for name in worker.pass_env}
        wanted = passed.intersection(request.variables).union(request.toolchain_variables)
        if lacking := sorted(wanted.difference(os.environ)):
            text = f"lacks {', '.join(lacking)}, which this shell has and turns would get"
            yield Probe(check="environment", result="warn", text=text, remedy=_RESTART)
