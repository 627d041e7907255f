"""A mesh whose nodes form it by themselves, from one secret that they all hold.

All keys follow from the secret and the node's name. So the nodes can start in any order, and one that
comes back with an empty disk is the same member in a new epoch.
"""

import hmac
import os
from dataclasses import dataclass

from covey.errors import InvalidSettings
from covey.mesh import certificates
from covey_node.membership.settings import ClusterSettings

SECRET_VARIABLE = "COVEY_CLUSTER_SECRET"
_SHORTEST_SECRET = 32


@dataclass(frozen=True, slots=True, repr=False)
class Cluster:
    founder: str
    founder_address: str
    _secret: bytes

    def ca_key(self) -> certificates.Key:
        return self._key("mesh")

    def key_of(self, name: str) -> certificates.Key:
        return self._key(f"node {name}")

    def key_id_of(self, name: str) -> str:
        return certificates.key_id(self.key_of(name).public_key())

    def _key(self, purpose: str) -> certificates.Key:
        return certificates.derived_key(hmac.digest(self._secret, purpose.encode(), "sha256"))


def cluster_of(settings: ClusterSettings) -> Cluster | None:
    if not settings.founder:
        return None
    if len(secret := os.environ.get(SECRET_VARIABLE, "").strip()) < _SHORTEST_SECRET:
        raise InvalidSettings(
            f"cluster.founder is set, so {SECRET_VARIABLE} must hold {_SHORTEST_SECRET} random characters or more",
            "Make one with `openssl rand -hex 32`, and give every node of the cluster the same.",
        )
    return Cluster(settings.founder, settings.founder_address, secret.encode())
