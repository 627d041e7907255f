"""How others reach this node: its listeners, the address that it tells peers, and its credentials."""

import socket

from covey.credentials import encode_credential
from covey.errors import InvalidArgument
from covey.transport import certificate_pem
from covey.v1.node_pb2 import SettingEdit
from covey_node.home import Home
from covey_node.membership.crowd import Crowd
from covey_node.membership.identity import Identity
from covey_node.membership.links import Links
from covey_node.membership.listener import Listener
from covey_node.membership.settings import (
    DEFAULT_MESH_PORT,
    ListenSettings,
    is_loopback,
    is_wildcard,
    split_address,
)
from covey_node.users.roster import Directory
from covey_node.users.tokens import new_token


def owner_token(home: Home) -> str:
    """Deleting the file and restarting the node changes the token."""
    if not home.token_file.exists():
        home.write_private(home.token_file, new_token())
    return home.token_file.read_text().strip()


class Reach:
    def __init__(self, home: Home, identity: Identity, directory: Directory, links: Links) -> None:
        self._home, self._identity, self._directory, self._links = home, identity, directory, links
        self._settings = ListenSettings()
        self.crowd = Crowd()
        self.api = Listener("listen.api", identity, self.crowd, mutual=False)
        self.mesh = Listener("listen.mesh", identity, self.crowd, mutual=True)
        # Listeners of other kinds, by name, with the addresses that they have.
        self.others: dict[str, str] = {}

    def listeners(self) -> dict[str, str]:
        return {name: at for name, at in {"api": self.api.bound, "mesh": self.mesh.bound, **self.others}.items() if at}

    async def apply(self, settings: ListenSettings) -> None:
        self._settings = settings
        await self.mesh.move_to(settings.mesh)
        await self.api.move_to(settings.api)
        self.publish()

    def publish(self) -> None:
        """Call it when the listeners or the mesh have changed."""
        roster, links = self._directory.roster, self._links
        # Only the first founder is known to have been within everyone's reach.
        telling = [name for name in links.peers() if roster.successions or name == roster.founder]
        links.advertise(self.advertised(*(self._directory.members[name].address for name in telling)))
        for file, text in (
            (self._home.ca_file, certificate_pem(self._identity.ca_certificate).decode()),
            (self._home.credential_file, self.local_credential(owner_token(self._home))),
        ):
            if not file.exists() or file.read_text() != text:
                self._home.write_private(file, text)

    def advertised(self, *peers_addresses: str) -> str:
        """A loopback address is of no use in a mesh that spans machines, so there the node only dials out."""
        if not self.mesh.bound:
            return ""
        address = self.outside(self.mesh.bound)
        if self._settings.advertise:
            host, port = split_address(self._settings.advertise)
            address = f"{host}:{port or split_address(self.mesh.bound)[1]}"
        spans_machines = any(each and not is_loopback(split_address(each)[0]) for each in peers_addresses)
        return "" if spans_machines and is_loopback(split_address(address)[0]) else address

    def local_credential(self, token: str) -> str:
        return encode_credential(self.api.local, self._identity.ca_certificate, token)

    def credential(self, token: str) -> str:
        return encode_credential(self.outside(self.api.bound), self._identity.ca_certificate, token)

    def edits_to_open(self, address: str) -> list[SettingEdit]:
        """The settings with which peers can reach this node at `HOST` or `HOST:PORT`."""
        try:
            host, port = split_address(address)
        except ValueError as error:
            raise InvalidArgument(str(error)) from None
        port = port or (split_address(self.mesh.bound)[1] if self.mesh.bound else DEFAULT_MESH_PORT)
        # The host may be a name, or an address in front of a NAT, so it says nothing of the interface.
        interface = host if is_loopback(host) else "[::]" if host.startswith("[") else "0.0.0.0"
        return [
            SettingEdit(key="listen.mesh", text=f"{interface}:{port}"),
            SettingEdit(key="listen.advertise", text=host),
        ]

    def outside(self, bound: str) -> str:
        """The address at which others find a listener."""
        host, port = split_address(bound)
        if not is_wildcard(host):
            return bound
        advertise = self._settings.advertise
        return f"{split_address(advertise)[0] if advertise else socket.gethostname()}:{port}"
