"""The gRPC options that every channel and server of Covey shares."""

import base64

import grpc

from covey.errors import CoveyError
from covey.limits import MAX_MESSAGE_BYTES
from covey.v1.batch_pb2 import Refusal

# Every node's certificate has this name, so a client accepts any node of its mesh at any address.
ANY_NODE = "node.covey"
REFUSAL_TRAILER = "covey-refusal-bin"

_COMMON = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Pings are the only way to learn that the other side has vanished without closing.
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_COMMON,
    # Otherwise a second node would silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
# Through a relay, a ping waits behind all that is buffered on the way, which on a slow line takes minutes. The pings of
# the relay's own two links tell whether it is there.
_RELAYED = {
    "grpc.keepalive_time_ms": 60_000,
    "grpc.keepalive_timeout_ms": 600_000,
    "grpc.http2.ping_timeout_ms": 600_000,
}
RELAYED_SERVER_OPTIONS = list((dict(SERVER_OPTIONS) | _RELAYED).items())


def refusal_of(error: grpc.aio.AioRpcError) -> CoveyError | None:
    """The refusal that a node sent with a failed call. None if the call failed on the way."""
    trailer = (error.trailing_metadata() or grpc.aio.Metadata()).get(REFUSAL_TRAILER)
    return CoveyError.from_refusal(Refusal.FromString(trailer)) if isinstance(trailer, bytes) else None


def split_chain(der: bytes) -> list[bytes]:
    """A certificate may be followed by those of its issuers. Each starts with a tag and its length in two bytes."""
    found = []
    while der:
        size = 4 + int.from_bytes(der[2:4]) if der.startswith(b"\x30\x82") else len(der)
        found.append(der[:size])
        der = der[size:]
    return found or [b""]


def certificate_pem(der: bytes) -> bytes:
    form = b"-----BEGIN CERTIFICATE-----\n%b-----END CERTIFICATE-----\n"
    return b"".join(form % base64.encodebytes(each) for each in split_chain(der))


def open_channel(address: str, credentials: grpc.ChannelCredentials, server_name: str) -> grpc.aio.Channel:
    """A channel with a connection of its own, so that a new one never inherits an old back-off.

    The address is `HOST:PORT`, or the full path of a Unix socket that leads to a relay.
    """
    options = [
        *_COMMON,
        ("grpc.ssl_target_name_override", server_name),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
    ]
    if address.startswith("/"):
        return grpc.aio.secure_channel(f"unix:{address}", credentials, list((dict(options) | _RELAYED).items()))
    return grpc.aio.secure_channel(f"dns:///{address}", credentials, options)
