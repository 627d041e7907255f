"""Has a cluster's node ask its founder to be a member, whenever it has no link to it."""

import asyncio
import logging

from covey.backoff import Backoff
from covey.errors import CoveyError
from covey.mesh import certificates
from covey.mesh.joining import ask_to_join
from covey.v1.mesh_pb2 import Invite, JoinRequest
from covey_node.membership.cluster import Cluster
from covey_node.membership.mesh import Mesh

log = logging.getLogger(__name__)

_BACKOFF = Backoff.doubling(0.25, 10.0)


class SelfJoining:
    def __init__(self, cluster: Cluster, mesh: Mesh) -> None:
        self._cluster, self._mesh = cluster, mesh
        self._switched = asyncio.Event()
        self._asking: asyncio.Task[None] | None = None
        mesh.links.on_switched.append(lambda _: self._switched.set())

    async def start(self) -> None:
        self._asking = asyncio.create_task(self._keep_asking())

    async def stop(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])

    async def _keep_asking(self) -> None:
        pauses, said = _BACKOFF.pauses(), ""
        while True:
            while self._mesh.links.get(self._cluster.founder):
                pauses.reset()
                said = ""
                self._switched.clear()
                await self._switched.wait()
            try:
                await self._ask()
            except CoveyError as error:
                if said != (said := error.message):
                    log.warning("Waiting to join %s, which must have the same secret: %s", self._cluster.founder, said)
            await pauses.wait()

    async def _ask(self) -> None:
        cluster, own, directory = self._cluster, self._mesh.identity, self._mesh.directory
        # Its own certificate serves as the invite: only a holder of the secret could have made it.
        invite = Invite(
            address=cluster.founder_address,
            server_name=certificates.server_name(cluster.key_id_of(cluster.founder)),
            ca_certificate=own.ca_certificate,
            certificate=own.certificate,
            key=own.key,
        )
        csr = certificates.signing_request(certificates.load_key(own.key), own.name)
        request = JoinRequest(name=own.name, csr=csr, address=self._mesh.links.address, roster=directory.signed)
        directory.learn((await ask_to_join(invite, request)).roster, own.ca_certificate)
