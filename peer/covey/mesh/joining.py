"""The joiner's side of an invite."""

import grpc
from cryptography.hazmat.primitives.serialization import Encoding

from covey.credentials import pack, unpack
from covey.errors import InvalidInvite, Unavailable
from covey.mesh.certificates import key_bytes, load, load_key, load_public, pin
from covey.transport import certificate_pem, open_channel, refusal_of
from covey.v1.mesh_pb2 import Invite, JoinRequest, JoinResponse

_PREFIX = "covey-invite1."
_JOIN_TIMEOUT_S = 15


def encode_invite(invite: Invite) -> str:
    return pack(_PREFIX, invite)


def decode_invite(text: str) -> Invite:
    invite = unpack(_PREFIX, text, Invite) or Invite()
    try:
        load(invite.ca_certificate)
        load(invite.certificate)
        load_key(invite.key)
        if invite.founder_key:
            load_public(invite.founder_key)
    except ValueError:
        raise InvalidInvite(
            "this is not a whole invite", f"Copy all of it: it is one long word that starts with {_PREFIX!r}."
        ) from None
    return invite


def mutual_tls(ca_certificate: bytes, certificate: bytes, key: bytes) -> grpc.ChannelCredentials:
    """Credentials for the mesh listener, from DER."""
    key_pem = key_bytes(load_key(key), Encoding.PEM)
    return grpc.ssl_channel_credentials(certificate_pem(ca_certificate), key_pem, certificate_pem(certificate))


async def ask_to_join(invite: Invite, request: JoinRequest) -> JoinResponse:
    root, name = pin(invite.founder_key) if invite.founder_key else (invite.ca_certificate, invite.server_name)
    async with open_channel(invite.address, mutual_tls(root, invite.certificate, invite.key), name) as channel:
        join: grpc.aio.UnaryUnaryMultiCallable[JoinRequest, JoinResponse] = channel.unary_unary(
            "/covey.v1.MeshService/Join", JoinRequest.SerializeToString, JoinResponse.FromString
        )
        try:
            return await join(request, timeout=_JOIN_TIMEOUT_S)
        except grpc.aio.AioRpcError as error:
            raise refusal_of(error) or Unavailable(
                f"the founding node does not answer at {invite.address}",
                "Check that it runs and that its port is open. For another machine, make the invite with "
                "`covey peer invite --address HOST`.",
            ) from error
