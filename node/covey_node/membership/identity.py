"""Who this node is: its name, its key, and the mesh that certified it."""

import re
import socket
from dataclasses import astuple, dataclass, replace

from cryptography.hazmat.primitives.serialization import Encoding

from covey.errors import InvalidSettings
from covey.ids import new_id
from covey.mesh import certificates
from covey.transport import certificate_pem
from covey.v1.mesh_pb2 import Member, Roster, SignedRoster
from covey_node.store.transaction import Tx
from covey_node.users.roster import Directory, stored_roster


@dataclass(slots=True)
class Identity:
    """Keys and certificates are DER. Joining another mesh replaces the last three fields."""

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

    def store(self, tx: Tx) -> None:
        tx.run("REPLACE INTO identity VALUES (1, ?, ?, ?, ?, ?, ?)", *astuple(self))

    def signed(self, roster: Roster) -> SignedRoster:
        assert self.ca_key is not None
        roster.version += 1
        data = roster.SerializeToString()
        return SignedRoster(roster=data, signature=certificates.sign(certificates.load_key(self.ca_key), data))


def establish(tx: Tx, directory: Directory, wanted_name: str | None) -> Identity:
    """A new node founds a mesh of one, and may change its name for as long as it is alone in it."""
    stored = tx.one("SELECT name, epoch, key, certificate, ca_certificate, ca_key FROM identity")
    identity = Identity(*stored) if stored else _founder(wanted_name or host_name())
    if stored and wanted_name in (None, identity.name):
        return identity
    roster = Roster.FromString(stored_roster(tx).roster)
    if len(roster.members) > 1 or identity.ca_key is None:
        raise InvalidSettings(
            f"node.name is {wanted_name!r}, but its peers know this node as {identity.name!r}",
            "Set the name back, or start a new node in another home and join it.",
        )
    identity = replace(identity, name=wanted_name or identity.name)
    roster.founder = identity.name
    del roster.members[:]
    roster.members.append(Member(name=identity.name, key_id=identity.key_id))
    identity.store(tx)
    signed = identity.signed(roster)
    directory.store(tx, signed)
    tx.after_commit(lambda: directory.show(signed))
    return identity


def _founder(name: str) -> Identity:
    key, ca_key = certificates.new_key(), certificates.new_key()
    ca_certificate = certificates.new_authority(ca_key)
    certificate = certificates.certify(ca_key, ca_certificate, name, key.public_key(), serves=True)
    return Identity(
        name,
        new_id(),
        certificates.key_bytes(key),
        certificate,
        ca_certificate,
        certificates.key_bytes(ca_key),
    )


def host_name() -> str:
    return re.sub(r"[^a-z0-9_-]", "-", socket.gethostname().partition(".")[0].lower()).strip("-_")[:63] or "node"
