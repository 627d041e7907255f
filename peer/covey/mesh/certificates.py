"""Keys and certificates of a mesh: its CA, its members, and invites."""

import hashlib
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_der_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from covey.errors import InvalidArgument
from covey.transport import ANY_NODE

Key = ec.EllipticCurvePrivateKey

# The member list shuts a node out, not its certificate's end; an invite's end is kept by the founder.
_LIFETIME = timedelta(days=30 * 365)
_CLOCK_SLACK = timedelta(days=2)


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def derived_key(digest: bytes) -> Key:
    """The same key for the same 32 secret bytes. Below 2**255 every number is a valid one."""
    return ec.derive_private_key(int.from_bytes(digest) % 2**255 or 1, ec.SECP256R1())


def key_bytes(key: Key, encoding: Encoding = Encoding.DER) -> bytes:
    return key.private_bytes(encoding, PrivateFormat.PKCS8, NoEncryption())


def load_key(der: bytes) -> Key:
    key = load_der_private_key(der, None)
    if not isinstance(key, Key):
        raise ValueError("not an elliptic-curve key")
    return key


def key_id(key: CertificatePublicKeyTypes) -> str:
    return hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()[:40]


def server_name(member_key_id: str) -> str:
    """A channel cannot pin a key, but it can demand a name that only this key was certified for."""
    return f"{member_key_id}.covey"


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(name: str, issuer: x509.Name, key: CertificatePublicKeyTypes, *, ca: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, _subject(name), key, x509.random_serial_number(), now - _CLOCK_SLACK, now + _LIFETIME
    ).add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)


def new_authority(key: Key) -> bytes:
    """The self-signed certificate of a new mesh, as DER."""
    name = f"Covey mesh {key_id(key.public_key())[:8]}"
    draft = _draft(name, _subject(name), key.public_key(), ca=True)
    return draft.sign(key, hashes.SHA256()).public_bytes(Encoding.DER)


def certify(ca_key: Key, ca_certificate: bytes, name: str, key: CertificatePublicKeyTypes, *, serves: bool) -> bytes:
    """A certificate as DER. Only one that `serves` can stand behind a listener."""
    draft = _draft(name, x509.load_der_x509_certificate(ca_certificate).subject, key, ca=False)
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if serves:
        uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        names: list[x509.GeneralName] = [x509.DNSName(n) for n in (ANY_NODE, server_name(key_id(key)), "localhost")]
        names += [x509.IPAddress(ip_address(loopback)) for loopback in ("127.0.0.1", "::1")]
        draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
    draft = draft.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    return draft.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.DER)


def signing_request(key: Key, name: str) -> str:
    request = x509.CertificateSigningRequestBuilder(_subject(name)).sign(key, hashes.SHA256())
    return request.public_bytes(Encoding.PEM).decode()


def requested_key(csr_pem: str) -> CertificatePublicKeyTypes:
    try:
        request = x509.load_pem_x509_csr(csr_pem.encode())
        if request.is_signature_valid:
            return request.public_key()
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise InvalidArgument("csr is not a signed certificate request in PEM", "Make one with `openssl req -new`.")


def certified_key_id(certificate_pem: bytes) -> str:
    return key_id(x509.load_pem_x509_certificate(certificate_pem).public_key())


def sign(ca_key: Key, data: bytes) -> bytes:
    return ca_key.sign(data, ec.ECDSA(hashes.SHA256()))


def is_signed(ca_certificate: bytes, data: bytes, signature: bytes) -> bool:
    key = x509.load_der_x509_certificate(ca_certificate).public_key()
    assert isinstance(key, ec.EllipticCurvePublicKey)
    try:
        key.verify(signature, data, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True
