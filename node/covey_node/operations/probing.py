"""Trying a worker's back end."""

from covey.v1.probe_pb2 import Probe, ProbeWorkerRequest
from covey_node.operations.registry import operation
from covey_node.users.callers import Caller
from covey_node.workers.probes import Prober


class Probing:
    def __init__(self, prober: Prober) -> None:
        self._prober = prober

    @operation("ProbeWorker")
    async def probe(self, caller: Caller, request: ProbeWorkerRequest) -> Probe:
        caller.require_admin("start a worker's back end")
        return await self._prober.probe(request.worker, caller.scope)
