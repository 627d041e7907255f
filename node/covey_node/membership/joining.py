"""Leaves this node's mesh of one for the mesh of an invite."""

from dataclasses import replace

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from covey.errors import InvalidInvite, WrongState
from covey.mesh import certificates
from covey.mesh.joining import ask_to_join
from covey.v1.mesh_pb2 import Invite, JoinRequest, SignedRoster
from covey_node.membership.identity import Identity
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.roster import Directory


def require_free_to_join(identity: Identity, directory: Directory, invite: Invite) -> None:
    """A member may use a new invite of its own mesh, which is how a removed node comes back."""
    if invite.ca_certificate == identity.ca_certificate:
        if identity.ca_key is not None:
            raise InvalidInvite("this node made that invite", "Use it on the node that is to join.")
    elif len(directory.members) > 1 or directory.accounts:
        raise WrongState(
            "this node has peers or users of another mesh",
            "Remove them first, or start a new node in another home and join that.",
        )


async def join(store: Store, identity: Identity, directory: Directory, invite: Invite, address: str) -> SignedRoster:
    csr = certificates.signing_request(certificates.load_key(identity.key), identity.name)
    response = await ask_to_join(invite, JoinRequest(name=identity.name, csr=csr, address=address))
    certificate = x509.load_pem_x509_certificate(response.certificate.encode()).public_bytes(Encoding.DER)
    joined = replace(identity, certificate=certificate, ca_certificate=invite.ca_certificate, ca_key=None)

    def adopt(tx: Tx) -> None:
        joined.store(tx)
        directory.store(tx, response.roster)

    await store.write(adopt)
    identity.certificate, identity.ca_certificate, identity.ca_key = certificate, invite.ca_certificate, None
    return response.roster
