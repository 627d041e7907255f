"""Who holds a name, and the scope under which this node keeps what is theirs.

A scope is `NAME.ID`, so two holders of one name share nothing, whatever this node has missed or forgotten. Only those
who held a name when the database left format 1 keep the bare name. A member counts as its owner, `owner@NODE`.
"""

import hashlib
import re

from covey.v1.mesh_pb2 import Member, Roster
from covey.v1.node_pb2 import User
from covey_node.store.transaction import Reader, Tx
from covey_node.users.callers import NOBODYS, OWNER, OWNER_AT, is_nobody

# Stands for the id of someone who was removed before there were ids, or who never existed.
UNKNOWN = "-"
_is_id = re.compile("[0-9a-f]{16}").fullmatch


def user_id(user: User) -> str:
    """Ids follow from what every version's founder signs, so all nodes agree on them."""
    return _digest(f"user {user.name} {user.created_at.hex()}")


def member_id(member: Member) -> str:
    return _digest(f"member {member.key_id} {member.inherited_at.hex()}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def ids_in(roster: Roster) -> dict[str, str]:
    users = {account.user.name: user_id(account.user) for account in roster.accounts}
    return users | {OWNER_AT + member.name: member_id(member) for member in roster.members}


def has_held(db: Reader, name: str, holder_id: str) -> bool:
    return bool(db.one("SELECT 1 FROM holders WHERE name = ? AND id = ?", name, holder_id))


def inherited_at(db: Reader, name: str, holder_id: str) -> float:
    """When this node learnt that a name had passed to this holder from another, or 0."""
    sql = """SELECT since FROM holders WHERE name = ?1 AND id = ?2
             AND EXISTS (SELECT 1 FROM holders WHERE name = ?1 AND id != ?2)"""
    return float((db.one(sql, name, holder_id) or [0])[0])


def note_arrivals(tx: Tx, old: dict[str, str], new: dict[str, str]) -> None:
    sql = "INSERT INTO holders VALUES (?1, ?2, 0, ?3) ON CONFLICT DO UPDATE SET since = ?3"
    tx.execute_many(sql, [(*holder, tx.now) for holder in new.items() - old.items()])


class Holders:
    def __init__(self, db: Reader) -> None:
        # This node's name, once it has one.
        self.node = ""
        self._bare: dict[str, str] = dict(db.all("SELECT name, id FROM holders WHERE bare"))
        self._latest: dict[str, str] = dict(db.all("SELECT name, id FROM holders ORDER BY since"))
        # The ids of today's users and owners, by name.
        self.ids: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._peers: dict[str, str] = {}

    def show(self, roster: Roster) -> None:
        self.ids = ids_in(roster)
        self._latest |= self.ids
        self._names = {self.kept_as(name, holder_id): name for name, holder_id in self.ids.items()}
        self._peers = {member.name: self._peer(member.name) for member in roster.members}

    def scope_of(self, name: str, holder_id: str = "") -> str:
        """Where a user's records are, or would be. With no id, as from a released peer, it is the name's
        latest holder. Whether they are still a user is for `is_current` to say."""
        if "." in name or name == OWNER:
            return name if is_nobody(name) else ""
        if name == OWNER_AT + self.node and holder_id in ("", self._latest.get(name)):
            return OWNER
        return self.kept_as(name, holder_id)

    def named_in_settings(self, name: str) -> str:
        """Settings speak of whoever holds a name now, and may call this node's owner `owner`."""
        return OWNER if name == OWNER else self.scope_of(name)

    def nobody_scope(self, peer: str, claimed: str, holder_id: str = "") -> str:
        """For a name that a peer gave and this node did not accept. It is of that holder and of that member."""
        suffix = self._suffix(claimed, holder_id)
        return f"{NOBODYS}{self.peer(peer)}{suffix and '/'}{suffix}:{claimed}"

    def id_of(self, scope: str) -> str:
        """What goes on the wire beside `acting_user` or `claimed_name`."""
        if name := self._names.get(scope):
            return self.ids[name]
        if scope == OWNER:
            return self._latest[OWNER_AT + self.node]
        if is_nobody(scope):
            _, sender, name = scope.split(":", 2)
            suffix = sender.partition("/")[2]
        else:
            name, _, suffix = scope.partition(".")
        return suffix or self._bare.get(name, UNKNOWN)

    def is_current(self, scope: str) -> bool:
        """Whether it is that of a user, or of a member's owner, who has not been removed."""
        return scope == OWNER or scope in self._names

    def peer(self, name: str) -> str:
        """The key under which this node keeps what is a member's: its messages, and its side of a task."""
        return self._peers.get(name) or self._peer(name)

    def is_member(self, peer_key: str) -> bool:
        return self._peers.get(peer_key.partition(".")[0]) == peer_key

    def all_scopes_of(self, db: Reader, name: str) -> list[str]:
        """Of each holder that this node has seen, the latest first."""
        held = db.column("SELECT id FROM holders WHERE name = ? ORDER BY since DESC", name)
        return [self.kept_as(name, holder_id) for holder_id in held]

    def kept_as(self, name: str, holder_id: str) -> str:
        return f"{name}.{suffix}" if (suffix := self._suffix(name, holder_id)) else name

    def _peer(self, name: str) -> str:
        return self.kept_as(OWNER_AT + name, "").removeprefix(OWNER_AT)

    def _suffix(self, name: str, holder_id: str) -> str:
        latest = self._latest.get(name, UNKNOWN)
        if not holder_id:
            holder_id = latest
        elif holder_id != latest and not _is_id(holder_id):
            holder_id = UNKNOWN
        return "" if holder_id == self._bare.get(name, UNKNOWN) or is_nobody(name) else holder_id
