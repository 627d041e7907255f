"""What only the founding node does: it writes the list of members and users."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

from covey.errors import AlreadyExists, InvalidArgument, InvalidInvite, LimitExceeded, NotFound, Unavailable, WrongState
from covey.limits import MAX_MEMBERS, MAX_USERS
from covey.mesh import certificates
from covey.transport import certificate_pem
from covey.v1.mesh_pb2 import Account, Invite, JoinRequest, JoinResponse, Mandate, Member, Roster
from covey.v1.node_pb2 import User
from covey_node.membership import own_changes
from covey_node.membership.cluster import Cluster
from covey_node.membership.identity import Identity
from covey_node.membership.settings import split_address
from covey_node.settings.section import NAME_PATTERN, NAME_RULE
from covey_node.store.transaction import Reader, Tx
from covey_node.users import lineage
from covey_node.users.callers import OWNER, OWNER_AT
from covey_node.users.holders import has_held, member_id, user_id
from covey_node.users.roster import Directory, stored_roster
from covey_node.users.tokens import token_digest, unknown_token


def _check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidArgument(f"{name[:80]!r} cannot be a name", f"Use {NAME_RULE}.")


def _no_such_user(name: str) -> NotFound:
    return NotFound(f"there is no user {name[:80]!r}", "`covey user list` shows the users.")


def successor_of(roster: Roster) -> Mandate:
    return lineage.mandate_of(roster.successor)


def next_term(roster: Roster) -> int:
    """For a new successor. The founder moves to the one between, which fences the successor that it had."""
    return successor_of(roster).term + 2 if roster.HasField("successor") else lineage.term_of(roster) + 1


def _drop_successor(roster: Roster) -> None:
    if roster.HasField("successor"):
        lineage.begin_term(roster, successor_of(roster).term + 1)
        roster.ClearField("successor")


def _owners_programs(roster: Roster) -> list[str]:
    return [member.key_id for member in roster.members if OWNER_AT + roster.founder in member.acts_for]


class Founder:
    def __init__(self, identity: Identity, directory: Directory, cluster: Cluster | None) -> None:
        self._cluster = cluster
        self._identity = identity
        self._directory = directory
        # Told when it changes a member or a user.
        self.on_changed: list[Callable[[Tx], None]] = []

    def require_here(self) -> None:
        self._require_writer(self._directory.roster)

    def _is_named_in(self, roster: Roster) -> bool:
        has_key = bool(roster.successions or self._identity.ca_key)
        return roster.founder == self._identity.name and has_key and not self._directory.superseded_by

    def _is_writer(self, roster: Roster) -> bool:
        return self._is_named_in(roster) and not successor_of(roster).at_once

    def _require_writer(self, roster: Roster, *, taking_back: bool = False) -> None:
        if not self._is_named_in(roster):
            founder, standby = self._directory.founder, self._directory.standby
            if_lost = f" If that is lost for good, first run `covey peer promote {standby}` on {standby}."
            raise WrongState(
                f"only the founding node changes members and users, and that is {founder}",
                f"Run this on {founder}.{if_lost if standby else ''}",
            )
        if (successor := successor_of(roster)).at_once and not taking_back:
            raise Unavailable(
                f"{successor.founder} has been promoted, and has not yet said that it is the founder",
                f"Run this on {successor.founder}. If that is lost for good, run "
                f"`covey peer promote {roster.founder}` on {roster.founder}.",
            )

    def _key(self, roster: Roster) -> certificates.Key:
        if roster.successions:
            return self._identity.signing_key(lineage.mandate_of(roster.successions[-1]).term)
        assert self._identity.ca_key is not None
        return certificates.load_key(self._identity.ca_key)

    def add_user(self, tx: Tx, user: User, token: str) -> None:
        _check_name(user.name)
        if user.name.lower() in (OWNER, "nobody"):
            raise InvalidArgument(f"the name {user.name} is reserved", "Choose another.")
        with self._editing(tx) as roster:
            if any(account.user.name.lower() == user.name.lower() for account in roster.accounts):
                raise AlreadyExists(f"there is a user named {user.name} already")
            if len(roster.accounts) >= MAX_USERS:
                raise LimitExceeded(f"a mesh may have {MAX_USERS:,} users", limit="max_users")
            user.created_at, user.node = tx.now, user.node or roster.founder
            while has_held(tx, user.name, user_id(user)):
                user.created_at = math.nextafter(user.created_at, math.inf)
            if not any(member.name == user.node and not member.external for member in roster.members):
                raise NotFound(f"the mesh has no node {user.node!r}", "`covey peer list` shows the nodes.")
            roster.accounts.append(Account(user=user, token_sha256=token_digest(token)))

    def remove_user(self, tx: Tx, name: str) -> User:
        with self._editing(tx) as roster:
            for member in roster.members:
                if name in member.acts_for:
                    member.acts_for.remove(name)
            for at, account in enumerate(roster.accounts):
                if account.user.name == name:
                    return roster.accounts.pop(at).user
            raise _no_such_user(name)

    @contextlib.contextmanager
    def replacing_token(self, tx: Tx, name: str, token: str, *, asked_with: str) -> Iterator[User]:
        """The block may set the new token's end. Of two who ask at once with one token, only the first gets one."""
        with self._editing(tx) as roster:
            if asked_with and token_digest(asked_with) not in (each.token_sha256 for each in roster.accounts):
                raise unknown_token()
            if not (account := next((each for each in roster.accounts if each.user.name == name), None)):
                raise _no_such_user(name)
            account.token_sha256, account.ended_token_sha256 = token_digest(token), b""
            yield account.user

    def drop_ended_tokens(self, tx: Tx) -> None:
        """A released node knows no end dates, and takes any token whose digest it is given."""
        if not self._is_writer(self._newest(tx)):
            return
        with self._editing(tx) as roster:
            for account in roster.accounts:
                if account.token_sha256 and 0 < account.user.token_expires_at <= tx.now:
                    account.token_sha256, account.ended_token_sha256 = b"", account.token_sha256

    def invite(self, tx: Tx, address: str, valid_s: float) -> Invite:
        key, identity = certificates.new_key(), self._identity
        certificate = self._certify(tx, "invite", key.public_key(), serves=False)
        tx.run("DELETE FROM invites WHERE expires_at < ?", tx.now)
        tx.run("INSERT INTO invites VALUES (?, ?, NULL)", certificates.key_id(key.public_key()), tx.now + valid_s)
        return Invite(
            address=address,
            server_name=certificates.server_name(identity.key_id),
            ca_certificate=identity.ca_certificate,
            certificate=certificate,
            key=certificates.key_bytes(key),
            expires_at=tx.now + valid_s,
            founder_key=identity.public_key if self._directory.has_other_authorities else b"",
        )

    def admit(self, tx: Tx, invite_key_id: str, request: JoinRequest) -> JoinResponse:
        """The same joiner may ask again, in case it never got the answer."""
        if not (self._cluster and invite_key_id == self._cluster.key_id_of(request.name)):
            self._spend_invite(tx, invite_key_id, request)
        roster = self._newest(tx)
        if (roster.successions or roster.HasField("successor")) and not request.public_key:
            raise WrongState(
                f"this mesh can change its founder, and the Covey of {request.name[:80]} is too old to follow that",
                "Upgrade it, and join with the same invite.",
            )
        return JoinResponse(certificate=self.enroll(tx, request, external=False), roster=stored_roster(tx))

    def _spend_invite(self, tx: Tx, invite_key_id: str, request: JoinRequest) -> None:
        invite = tx.one("SELECT expires_at, used_by FROM invites WHERE key_id = ?", invite_key_id)
        if not invite or invite[0] < tx.now:
            raise InvalidInvite("the invite has expired, or is not one of this mesh")
        key_id = certificates.key_id(certificates.requested_key(request.csr))
        if invite[1] and (invite[1] != key_id or key_id not in self._directory.member_by_key):
            raise InvalidInvite("the invite has been used")
        tx.run("UPDATE invites SET used_by = ? WHERE key_id = ?", key_id, invite_key_id)

    def enroll(self, tx: Tx, request: JoinRequest, *, external: bool) -> str:
        """Adds a member, and returns its certificate as PEM."""
        _check_name(request.name)
        key = certificates.requested_key(request.csr)
        member = Member(name=request.name, key_id=certificates.key_id(key), external=external)
        with self._editing(tx) as roster:
            for other in roster.members:
                if (other.name == member.name) != (other.key_id == member.key_id):
                    raise AlreadyExists(
                        f"the mesh has a member named {other.name} already",
                        "Give the joining node another `node.name` and restart it, or remove the old member.",
                    )
            if len(roster.members) >= MAX_MEMBERS:
                raise LimitExceeded(f"a mesh may have {MAX_MEMBERS} members", limit="max_members")
            if all(other.name != member.name for other in roster.members):
                # Elsewhere the same key is the same node coming back. In a cluster it says nothing but the name.
                if self._cluster and member.key_id == self._cluster.key_id_of(member.name):
                    while has_held(tx, OWNER_AT + member.name, member_id(member)):
                        member.inherited_at = max(tx.now, math.nextafter(member.inherited_at, math.inf))
                roster.members.append(member)
            self._describe(roster, member.name, request.address, request.public_key)
        return certificate_pem(self._certify(tx, member.name, key, serves=not external)).decode()

    def _certify(self, tx: Tx, name: str, key: CertificatePublicKeyTypes, *, serves: bool) -> bytes:
        """With the CAs that lead to the first, which is the one that all members and credentials trust."""
        self._require_writer(roster := self._newest(tx))
        authority = lineage.authority_of(roster, self._identity.ca_certificate)
        issued = certificates.certify(self._key(roster), authority, name, key, serves=serves)
        return b"".join([issued, *lineage.authorities(roster)])

    def let_act_for(self, tx: Tx, name: str, users: Sequence[str]) -> None:
        with self._editing(tx) as roster:
            if not (member := next((each for each in roster.members if each.name == name and each.external), None)):
                raise NotFound(f"no program is enrolled as {name[:80]!r}", "To enroll one, give its signing request.")
            known = {OWNER_AT + roster.founder, *(account.user.name for account in roster.accounts)}
            if unknown := set(users) - known:
                raise NotFound(f"there is no user {min(unknown)[:80]!r}", "`covey user list` shows the users.")
            member.acts_for[:] = users

    def would_record(self, name: str, address: str, public_key: bytes) -> bool:
        if not (self._is_writer(self._directory.roster) and (member := self._directory.members.get(name))):
            return False
        return member.address != address or bool(public_key and not member.public_key and not self._cluster)

    def record(self, tx: Tx, name: str, address: str, public_key: bytes) -> None:
        """What a member has said of itself."""
        if self._is_writer(self._newest(tx)):
            with self._editing(tx) as roster:
                self._describe(roster, name, address, public_key)

    def _describe(self, roster: Roster, name: str, address: str, public_key: bytes) -> None:
        try:
            address and split_address(address)
            key_id = certificates.key_id(certificates.load_public(public_key)) if public_key else ""
        except ValueError as error:
            raise InvalidArgument(str(error)) from None
        for member in roster.members:
            if member.name == name:
                member.address = address
                if key_id == member.key_id and not self._cluster:
                    member.public_key = public_key

    def remove_member(self, tx: Tx, name: str) -> Member:
        with self._editing(tx) as roster:
            if name == roster.founder:
                raise InvalidArgument(
                    "the founding node cannot be removed",
                    "Start it elsewhere under its name."
                    if self._cluster
                    else "Make another member the founder with `covey peer promote NAME`, and remove it there.",
                )
            nodes = [member for member in roster.members if not member.external]
            if len(nodes) > 2 and [node.name for node in nodes if node.address] == [name]:
                raise WrongState(
                    f"only {name} listens for peers, so the others could not link, or hear of its removal",
                    f"First have {roster.founder} listen, with `covey peer invite --address HOST` there.",
                )
            if name == successor_of(roster).founder:
                _drop_successor(roster)
            for succession in roster.successions:
                succession.final |= lineage.mandate_of(succession).predecessor == name
            for account in roster.accounts:
                if account.user.node == name:
                    account.user.node = roster.founder
            for at, member in enumerate(roster.members):
                if member.name == name:
                    return roster.members.pop(at)
            raise NotFound(f"there is no peer {name!r}", "`covey peer list` shows the peers.")

    def drop_standby(self, tx: Tx) -> str:
        with self._editing(tx) as roster:
            name = successor_of(roster).founder
            _drop_successor(roster)
        return name

    @contextlib.contextmanager
    def naming_successor(self, tx: Tx, name: str, key: EllipticCurvePublicKey, *, at_once: bool) -> Iterator[Roster]:
        """The block may refuse, on seeing the list as it is."""
        with self._editing(tx, taking_back=name == self._identity.name) as roster:
            yield roster
            own, signer = self._identity, self._key(roster)
            mandate = Mandate(
                term=next_term(roster),
                founder=name,
                authority=certificates.next_authority(signer, lineage.authority_of(roster, own.ca_certificate), key),
                at_once=at_once,
                predecessor=own.name,
                predecessor_key_id=own.key_id,
            )
            _drop_successor(roster)
            roster.successor.CopyFrom(lineage.issue(mandate, signer))
            self._describe(roster, own.name, self._directory.members[own.name].address, own.public_key)

    def succeed(self, tx: Tx, *, at_once: bool) -> bool:
        """Takes the founder's place, if the list names this node for that. Returns whether it did."""
        mandate = successor_of(roster := self._newest(tx))
        if (mandate.founder, mandate.at_once) != (self._identity.name, at_once):
            return False
        lineage.accept(roster, self._identity.signing_key(mandate.term))
        own_changes.forget(tx)
        self._write(tx, roster, minor=True)
        return True

    def restored(self, tx: Tx) -> None:
        """The invites may have been used since, and what was changed before the copy was made is no loss."""
        tx.run("DELETE FROM invites")
        own_changes.forget(tx)
        tx.run("REPLACE INTO restored_alone VALUES (1)")

    def is_restored_and_alone(self, db: Reader) -> bool:
        return bool(db.one("SELECT 1 FROM restored_alone"))

    def heard_from_peer(self, tx: Tx) -> None:
        tx.run("DELETE FROM restored_alone")

    def _newest(self, tx: Tx) -> Roster:
        self._directory.store_shown(tx)
        return Roster.FromString(stored_roster(tx).roster)

    @contextlib.contextmanager
    def _editing(self, tx: Tx, *, taking_back: bool = False) -> Iterator[Roster]:
        self._require_writer(before := self._newest(tx), taking_back=taking_back)
        (roster := Roster()).CopyFrom(before)
        yield roster
        if roster.HasField("successor") and (mandate := successor_of(roster)).programs != _owners_programs(roster):
            mandate.programs[:] = _owners_programs(roster)
            roster.successor.CopyFrom(lineage.issue(mandate, self._key(roster)))
        if roster != before:
            changes = own_changes.differences(before, roster)
            is_upkeep = not changes and roster.successor == before.successor
            self._write(tx, roster, minor=is_upkeep or self.is_restored_and_alone(tx))
            own_changes.record(tx, changes, roster.version)
            for listener in self.on_changed if changes else ():
                listener(tx)

    def _write(self, tx: Tx, roster: Roster, *, minor: bool) -> None:
        signed = lineage.sign(roster, self._key(roster), tx.now, minor=minor)
        self._directory.store(tx, signed)
        tx.after_commit(lambda: self._directory.show_unless_outranked(signed))
