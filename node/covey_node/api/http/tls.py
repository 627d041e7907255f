"""The certificate that the HTTP listener shows: the node's own, or the owner's files."""

import os
import ssl
import tempfile
from pathlib import Path

from covey.errors import InvalidSettings
from covey_node.home import Home
from covey_node.membership.identity import Identity
from covey_node.membership.settings import OFF, ListenSettings


def is_on(settings: ListenSettings) -> bool:
    return settings.http != OFF and (settings.http_tls or bool(settings.http_certificate))


def located(home: Home, given: str) -> Path:
    return home.path / os.path.expanduser(given)


def from_files(home: Home, settings: ListenSettings) -> ssl.SSLContext:
    """Paths are taken from the home. With no key file, the key is in the certificate's."""
    files = {
        key: located(home, given)
        for key, given in (("http_certificate", settings.http_certificate), ("http_key", settings.http_key))
        if given
    }
    remedy = "Name PEM files: the certificate with its chain, and its key with no passphrase."
    for key, file in files.items():
        if not os.path.isfile(file):
            raise InvalidSettings(f"listen.{key}: there is no file {file}", remedy)
    try:
        return _context(files["http_certificate"], files.get("http_key"))
    except OSError as error:
        why = "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        named = " and ".join(map(str, files.values()))
        raise InvalidSettings(f"listen.http_certificate: {named} cannot be used: {why}", remedy) from None


def _context(certificate: Path, key: Path | None = None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # With no password given, OpenSSL would ask for one on the terminal.
    context.load_cert_chain(certificate, key, password="")
    return context


class Tls:
    def __init__(self, home: Home, identity: Identity) -> None:
        self._home, self._identity = home, identity
        self._given: ssl.SSLContext | None = None
        self._own: tuple[bytes, ssl.SSLContext] | None = None

    def load(self, settings: ListenSettings) -> None:
        """Reads the files again, so that a reload of the settings brings in a renewed certificate."""
        self._given = from_files(self._home, settings) if settings.http_certificate else None

    def context(self) -> ssl.SSLContext:
        """It chooses at each handshake, so that neither a renewal nor joining a mesh needs a restart."""
        context = self._current()
        context.sni_callback = lambda connection, *_: setattr(connection, "context", self._current())
        return context

    def _current(self) -> ssl.SSLContext:
        if self._given:
            return self._given
        if not self._own or self._own[0] != self._identity.certificate:
            # The ssl module reads keys only from files.
            with tempfile.NamedTemporaryFile(dir=self._home.path, prefix=".tls") as file:
                file.write(b"".join(self._identity.key_pair_pem))
                file.flush()
                self._own = (self._identity.certificate, _context(Path(file.name)))
        return self._own[1]
