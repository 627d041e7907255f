"""Keys and certificates of a mesh: its CA, its members, and invites."""

import hashlib
from datetime import UTC, datetime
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
from covey.transport import ANY_NODE, split_chain

Key = ec.EllipticCurvePrivateKey

# The member list shuts a node out, not its certificate's end; an invite's end is kept by the founder.
# So no clock has a say: one that was wrong as a node started would keep its peers out.
_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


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


def public_bytes(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint)


def load_public(point: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)


def load(der: bytes) -> x509.Certificate:
    """The first of a chain."""
    return x509.load_der_x509_certificate(split_chain(der)[0])


def server_name(member_key_id: str) -> str:
    """A channel cannot pin a key, but it can demand a name that only this key was certified for."""
    return f"{member_key_id}.covey"


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(name: str, issuer: x509.Name, key: CertificatePublicKeyTypes, *, ca: bool) -> x509.CertificateBuilder:
    draft = x509.CertificateBuilder(issuer, _subject(name), key, x509.random_serial_number(), *_ALWAYS)
    return draft.add_extension(x509.BasicConstraints(ca=ca, path_length=None), critical=True)


def new_authority(key: Key) -> bytes:
    """The self-signed certificate of a new mesh, as DER."""
    name = f"Covey mesh {key_id(key.public_key())[:8]}"
    draft = _draft(name, _subject(name), key.public_key(), ca=True)
    return draft.sign(key, hashes.SHA256()).public_bytes(Encoding.DER)


def _issued(name: str, ca_certificate: bytes, key: CertificatePublicKeyTypes, *, ca: bool) -> x509.CertificateBuilder:
    """All founders' CAs have one name, so what they issue says which it was. The first has no key id, only a serial."""
    issuer = load(ca_certificate)
    draft = _draft(name, issuer.subject, key, ca=ca)
    issuer_id = x509.SubjectKeyIdentifier.from_public_key(issuer.public_key()).digest
    which = x509.AuthorityKeyIdentifier(issuer_id, [x509.DirectoryName(issuer.issuer)], issuer.serial_number)
    is_first = all(each.oid != x509.SubjectKeyIdentifier.oid for each in issuer.extensions)
    return draft if is_first and not ca else draft.add_extension(which, critical=False)


def next_authority(ca_key: Key, ca_certificate: bytes, key: ec.EllipticCurvePublicKey) -> bytes:
    """The CA of a later founder. Under the name of the first, it does not count against that one's path length."""
    name = str(load(ca_certificate).subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)
    draft = _issued(name, ca_certificate, key, ca=True)
    draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    return draft.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.DER)


def own_name(member_key_id: str) -> str:
    """The name that a member certifies for itself, so that a dialer need believe no CA."""
    return f"{member_key_id}.own.covey"


def own_certificate(key: Key) -> bytes:
    own_id = key_id(key.public_key())
    draft = _draft(own_name(own_id), _subject(own_id), key.public_key(), ca=False)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(own_name(own_id))]), critical=False)
    return draft.sign(key, hashes.SHA256()).public_bytes(Encoding.DER)


def pin(public_key: bytes) -> tuple[bytes, str]:
    """The trust root and the server name that only `own_certificate` of this key meets.

    A root is a name and a key. TLS wants it as a certificate, and does not look at who signed that.
    """
    name = key_id(key := load_public(public_key))
    root = _draft(name, _subject(name), key, ca=True).sign(new_key(), hashes.SHA256())
    return root.public_bytes(Encoding.DER), own_name(name)


def certify(ca_key: Key, ca_certificate: bytes, name: str, key: CertificatePublicKeyTypes, *, serves: bool) -> bytes:
    """A certificate as DER. Only one that `serves` can stand behind a listener."""
    draft = _issued(name, ca_certificate, key, ca=False)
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
    try:
        if not isinstance(key := load(ca_certificate).public_key(), ec.EllipticCurvePublicKey):
            return False
        key.verify(signature, data, ec.ECDSA(hashes.SHA256()))
    except (InvalidSignature, ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return False
    return True
