"""Who this node is: its name, its key, and the mesh that certified it."""

import hmac
import re
import socket
from dataclasses import astuple, dataclass, replace

from cryptography.hazmat.primitives.serialization import Encoding

from covey.errors import InvalidSettings
from covey.ids import new_id
from covey.mesh import certificates
from covey.transport import certificate_pem
from covey.v1.mesh_pb2 import Member, Roster, SignedRoster
from covey_node.membership.cluster import Cluster
from covey_node.store.transaction import Tx
from covey_node.users import lineage
from covey_node.users.roster import Directory, stored_roster


@dataclass(slots=True)
class Identity:
    """Keys and certificates are DER. Joining another mesh replaces the last three fields.

    `ca_certificate` and `ca_key` are those of the mesh's first founder. Only the list says who the founder is.
    """

    name: str
    epoch: str
    key: bytes
    certificate: bytes
    ca_certificate: bytes
    ca_key: bytes | None

    @property
    def key_id(self) -> str:
        return certificates.key_id(certificates.load_key(self.key).public_key())

    @property
    def key_pair_pem(self) -> tuple[bytes, bytes]:
        return certificates.key_bytes(certificates.load_key(self.key), Encoding.PEM), certificate_pem(self.certificate)

    @property
    def public_key(self) -> bytes:
        return certificates.public_bytes(certificates.load_key(self.key).public_key())

    @property
    def key_pairs_for_peers(self) -> list[tuple[bytes, bytes]]:
        """A dialer chooses between them by the name that it asks for."""
        own = certificate_pem(certificates.own_certificate(certificates.load_key(self.key)))
        return [pair := self.key_pair_pem, (pair[0], own)]

    def store(self, tx: Tx) -> None:
        tx.run("REPLACE INTO identity VALUES (1, ?, ?, ?, ?, ?, ?)", *astuple(self))

    def signing_key(self, term: int) -> certificates.Key:
        """For when it is a later founder. It follows from the node's own key, so every backup has it."""
        return certificates.derived_key(hmac.digest(self.key, f"founder {term}".encode(), "sha256"))


def establish(tx: Tx, directory: Directory, wanted_name: str | None, cluster: Cluster | None) -> Identity:
    """A new node founds a mesh of one, and may change its name for as long as it is alone in it."""
    stored = tx.one("SELECT name, epoch, key, certificate, ca_certificate, ca_key FROM identity")
    identity = Identity(*stored) if stored else _new(wanted_name or host_name(), cluster)
    if cluster and identity.key_id != cluster.key_id_of(wanted_name or identity.name):
        raise InvalidSettings(
            f"this home was made for {identity.name!r}, under another name or without this cluster's secret",
            "Give it its old name and secret, or start with an empty home.",
        )
    if stored and wanted_name in (None, identity.name):
        return identity
    roster = Roster.FromString(stored_roster(tx).roster)
    if stored and (len(roster.members) > 1 or identity.ca_key is None or roster.successions):
        raise InvalidSettings(
            f"node.name is {wanted_name!r}, but its peers know this node as {identity.name!r}",
            "Set the name back, or start a new node in another home and join it.",
        )
    identity = replace(identity, name=wanted_name or identity.name)
    identity.store(tx)
    signed = _first_roster(identity, roster, cluster, tx.now)
    directory.store(tx, signed)
    tx.after_commit(lambda: directory.show(signed))
    return identity


def _first_roster(identity: Identity, roster: Roster, cluster: Cluster | None, now: float) -> SignedRoster:
    del roster.members[:]
    roster.members.append(Member(name=identity.name, key_id=identity.key_id))
    if cluster and identity.ca_key is None:
        # Unsigned and without a version: it says only whom to ask for the real one.
        roster.founder = name = cluster.founder
        roster.members.append(Member(name=name, key_id=cluster.key_id_of(name), address=cluster.founder_address))
        return SignedRoster(roster=roster.SerializeToString())
    roster.founder, roster.begun_at = identity.name, roster.begun_at or now
    for account in roster.accounts:
        account.user.node = identity.name
    assert identity.ca_key is not None
    return lineage.sign(roster, certificates.load_key(identity.ca_key), now)


def _new(name: str, cluster: Cluster | None) -> Identity:
    key, ca_key = (
        (cluster.key_of(name), cluster.ca_key()) if cluster else (certificates.new_key(), certificates.new_key())
    )
    ca_certificate = certificates.new_authority(ca_key)
    certificate = certificates.certify(ca_key, ca_certificate, name, key.public_key(), serves=True)
    kept_ca_key = None if cluster and name != cluster.founder else certificates.key_bytes(ca_key)
    return Identity(name, new_id(), certificates.key_bytes(key), certificate, ca_certificate, kept_ca_key)


def host_name() -> str:
    return re.sub(r"[^a-z0-9_-]", "-", socket.gethostname().partition(".")[0].lower()).strip("-_")[:63] or "node"
