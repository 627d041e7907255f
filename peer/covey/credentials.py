"""Finding a node: credential strings, and the one that a node leaves in its home for its owner."""

import base64
import os
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from covey.errors import Unauthenticated, Unavailable
from covey.v1.node_pb2 import Credential

M = TypeVar("M", bound=Message)

OWNER_CREDENTIAL_FILE = "owner.credential"
_PREFIX = "covey1."


def pack(prefix: str, message: Message) -> str:
    """A message as one word that survives a shell, a chat window and an environment variable."""
    return prefix + base64.urlsafe_b64encode(message.SerializeToString()).decode().rstrip("=")


def unpack(prefix: str, text: str, kind: type[M]) -> M | None:
    """The reverse of `pack`. Line breaks that a terminal or a mail added do no harm."""
    word = "".join(text.split())
    if not word.startswith(prefix):
        return None
    try:
        return kind.FromString(base64.urlsafe_b64decode(word.removeprefix(prefix) + "=="))
    except (ValueError, DecodeError):
        return None


def encode_credential(address: str, ca_certificate: bytes, token: str) -> str:
    return pack(_PREFIX, Credential(address=address, ca_certificate=ca_certificate, token=token))


def decode_credential(text: str) -> Credential:
    credential = unpack(_PREFIX, text, Credential)
    whole = credential and credential.address and credential.ca_certificate and credential.token
    if not (credential and whole and credential.token.isascii() and credential.token.isprintable()):
        raise Unauthenticated(
            "this is not a whole Covey credential",
            f"Use the `credential` that `covey user add` printed; it starts with {_PREFIX!r}.",
        )
    return credential


def default_home() -> Path:
    return Path(os.environ.get("COVEY_HOME") or "~/.covey").expanduser()


def find_node(home: Path | str | None, credential: str | None, address: str | None) -> Credential:
    """The home is read anew each time, since a restarted node may listen elsewhere."""
    if credential is None:
        found = owner_credential(default_home() if home is None else Path(home).expanduser())
    else:
        found = decode_credential(credential)
    found.address = address or found.address
    return found


def owner_credential(home: Path) -> Credential:
    try:
        return decode_credential((home / OWNER_CREDENTIAL_FILE).read_text())
    except (FileNotFoundError, NotADirectoryError):
        raise Unavailable(
            f"no node has run in {home}", "Start one with `covey serve`, or name another home with --home."
        ) from None
    except PermissionError:
        raise Unauthenticated(
            f"{home} belongs to another account",
            "Set COVEY_CREDENTIAL to a credential from `covey user add`.",
        ) from None
