"""Changing peers and settings."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty

from covey.errors import InvalidArgument, PermissionDenied, WrongState
from covey.limits import MAX_TIMEOUT_S
from covey.mesh.joining import decode_invite, encode_invite
from covey.transport import certificate_pem
from covey.v1 import node_pb2 as wire
from covey.v1.mesh_pb2 import JoinRequest
from covey_node.audit.entries import Action, append
from covey_node.config import LiveSettings
from covey_node.membership.mesh import Mesh
from covey_node.membership.settings import is_loopback, split_address
from covey_node.operations.mentions import Mentions
from covey_node.operations.overview import Overview
from covey_node.operations.registry import Where, operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.callers import OWNER, OWNER_AT, Caller, acting_user
from covey_node.users.holders import member_id
from covey_node.users.tokens import Tokens

T = TypeVar("T")

_INVITE_VALID_S = 3600


class Admin:
    def __init__(
        self, store: Store, settings: LiveSettings, mesh: Mesh, tokens: Tokens, overview: Overview, mentions: Mentions
    ) -> None:
        self._store, self._settings, self._mesh, self._tokens, self._overview = (
            store,
            settings,
            mesh,
            tokens,
            overview,
        )
        self._founder, self._mentions = mesh.founder, mentions

    @operation("InvitePeer", at=Where.FOUNDER)
    async def invite(self, caller: Caller, request: wire.InvitePeerRequest) -> wire.NewInvite:
        caller.require_admin("invite peers")
        self._founder.require_here()
        if not 0 <= request.valid_s <= MAX_TIMEOUT_S:
            raise InvalidArgument("an invite may be valid for up to 30 days")
        if request.address:
            caller.require_owner("open a listener")
            await self._open_listener(request.address)
        if not (address := self._mesh.links.address):
            raise WrongState("this node does not listen for peers", "Give --address HOST, where the joiner reaches it.")
        invite = await self._audited(
            caller,
            Action.PEER_INVITED,
            address,
            lambda tx: self._founder.invite(tx, address, request.valid_s or _INVITE_VALID_S),
        )
        roster = self._mesh.directory.roster
        return wire.NewInvite(
            invite=encode_invite(invite),
            expires_at=invite.expires_at,
            address=address,
            needs_upgraded_joiner=bool(roster.successions or roster.HasField("successor")),
        )

    @operation("JoinMesh", at=Where.HERE)
    async def join(self, caller: Caller, request: wire.JoinMeshRequest) -> wire.PeerList:
        caller.require_owner("join a mesh")
        invite = decode_invite(request.invite)
        self._mesh.require_free_to_join(invite)
        if self._tokens.any_issued() and invite.ca_certificate != self._mesh.identity.ca_certificate:
            raise WrongState("a turn is running, and joining would void its credential", "Join when it has ended.")
        if request.address:
            await self._open_listener(request.address)
        await asyncio.shield(self._mesh.join(invite))
        return wire.PeerList(peers=self._overview.peers())

    @operation("EnrollPeer", at=Where.FOUNDER)
    async def enroll(self, caller: Caller, request: wire.EnrollPeerRequest) -> wire.Enrollment:
        caller.require_admin("enroll peers")
        self._founder.require_here()
        users = sorted(
            {acting_user(user, self._mesh.identity.name) if user == OWNER else user for user in request.users}
        )
        for user in users:
            self._require_may_give(caller, request.name, user)

        def enroll(tx: Tx) -> str:
            joining = JoinRequest(name=request.name, csr=request.csr)
            certificate = self._founder.enroll(tx, joining, external=True) if request.csr else ""
            self._founder.let_act_for(tx, request.name, users)
            return certificate

        action = Action.PEER_ADDED if request.csr else Action.PEER_CHANGED
        certificate = await self._audited(caller, action, request.name, enroll, acts_for=", ".join(users))
        await self._mesh.catch_up_peers()
        return wire.Enrollment(
            certificate=certificate,
            ca_certificate=certificate_pem(self._mesh.identity.ca_certificate).decode(),
            acts_for=users,
        )

    def _require_may_give(self, caller: Caller, peer: str, user: str) -> None:
        if user == acting_user(OWNER, self._mesh.identity.name):
            caller.require_owner(f"let a program act for {user}")
        elif user.startswith(OWNER_AT):
            raise PermissionDenied(
                f"no one can let a program act for {user[:80]}, another node's owner",
                f"Enroll it for a named user. Or each node's owner lists that name in `mesh.vouch.{peer}`.",
            )

    @operation("RemovePeer", at=Where.FOUNDER)
    async def remove_peer(self, caller: Caller, request: wire.NameRequest) -> wire.Peer:
        caller.require_admin("remove peers")
        was_standby = request.name == self._mesh.directory.standby
        member = await self._audited(
            caller, Action.PEER_REMOVED, request.name, lambda tx: self._founder.remove_member(tx, request.name)
        )
        await self._mesh.catch_up_peers()
        peer = wire.Peer(name=member.name, id=member_id(member), address=member.address, external=member.external)
        peer.standby = was_standby
        peer.named_in.extend(await self._mentions.of(OWNER_AT + member.name))
        return peer

    @operation("GetSettings", at=Where.HERE)
    async def get_settings(self, caller: Caller, request: Empty) -> wire.SettingsReply:
        caller.require_owner("read the settings")
        return wire.SettingsReply(json=self._settings.current.model_dump_json())

    @operation("EditSettings", at=Where.HERE)
    async def edit_settings(self, caller: Caller, request: wire.EditSettingsRequest) -> wire.SettingsReply:
        caller.require_owner("change the settings")
        notices = await self._settings.edit(request.edits)
        # The edit has queued its audit entry, which is on disk once a later write is.
        await self._store.write_until_stored(lambda _: None)
        return wire.SettingsReply(json=self._settings.current.model_dump_json(), notices=notices)

    async def _audited(
        self, caller: Caller, action: Action, subject: str, change: Callable[[Tx], T], **details: str
    ) -> T:
        def both(tx: Tx) -> T:
            append(tx, acting_user(caller.scope, self._mesh.identity.name), action, subject, **details)
            return change(tx)

        return await self._store.write(both)

    async def _open_listener(self, address: str) -> None:
        await self._settings.edit(self._mesh.reach.edits_to_open(address))
        listen, (host, _) = self._settings.current.listen, split_address(address)
        if (
            not self._mesh.reach.mesh.bound
            or split_address(self._mesh.reach.advertised())[0] != host
            or (is_loopback(split_address(listen.mesh)[0]) and not is_loopback(host))
        ):
            raise WrongState(
                f"the environment or a flag keeps the mesh listener at {listen.mesh}",
                "Start the node without COVEY_LISTEN__MESH, COVEY_LISTEN__ADVERTISE and --mesh.",
            )
        # Their relay may be removed next.
        await self._mesh.catch_up_peers()
