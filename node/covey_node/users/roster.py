"""This node's copy of the signed list of members and users."""

from collections.abc import Callable
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from covey.errors import StorageFailed
from covey.v1.mesh_pb2 import Account, Member, Roster, SignedRoster
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.users import lineage
from covey_node.users.callers import OWNER_AT
from covey_node.users.holders import Holders, ids_in, note_arrivals


@dataclass(frozen=True, slots=True)
class Removals:
    # By name: the key under which each was kept.
    members: dict[str, str]
    # The scopes of the users, and those of the members' owners.
    users: list[str]
    owners: list[str]


def stored_roster(db: Reader) -> SignedRoster:
    found = db.one("SELECT signed FROM roster")
    return SignedRoster.FromString(found[0]) if found else SignedRoster()


class Directory:
    """The newest roster that this node has seen, indexed."""

    def __init__(self, store: Store) -> None:
        self._store, self._is_unstored = store, False
        self.holders = Holders(store.reader)
        self.on_removed: list[Callable[[Tx, Removals], None]] = []
        self.on_changed: list[Callable[[], None]] = []
        # Told the stored list, and one from a peer that has just taken its place.
        self.on_learned: list[Callable[[Tx, Roster, Roster], None]] = []
        # Who took the place of this node, if that was removed before it got a list that says so.
        self.superseded_by: str = (store.reader.one("SELECT founder FROM superseded") or [""])[0]
        try:
            self.show(stored_roster(store.reader))
        except DecodeError:
            # The one record that is not set aside: without it the node would take every peer and user for removed.
            raise StorageFailed(
                "the node's list of members and users cannot be read", "Restore covey.db with `covey restore`."
            ) from None

    def show(self, signed: SignedRoster) -> None:
        roster = Roster.FromString(signed.roster)
        self.signed, self.roster, self.version, self.rank = signed, roster, roster.version, lineage.rank_of(roster)
        self._mandates = [lineage.mandate_of(each) for each in roster.successions]
        self.founder: str = self.superseded_by or roster.founder
        self.founders = {self.founder, *(mandate.predecessor for mandate in self._mandates)}
        successor = lineage.mandate_of(roster.successor)
        self.standby = "" if successor.at_once or self.superseded_by else successor.founder
        # Whether any node but the founder has been given the key of a CA.
        self.has_other_authorities = bool(lineage.term_of(roster) or successor.founder)
        self.members: dict[str, Member] = {member.name: member for member in roster.members}
        self.member_by_key: dict[str, Member] = {member.key_id: member for member in roster.members}
        self.accounts: dict[str, Account] = {account.user.name: account for account in roster.accounts}
        self.account_by_token: dict[bytes, Account] = {
            account.token_sha256 or account.ended_token_sha256: account for account in roster.accounts
        }
        self.holders.show(roster)
        for listener in self.on_changed:
            listener()

    def account_of(self, scope: str) -> Account | None:
        """Of a named user who has not been removed."""
        return self.accounts.get(scope.partition(".")[0]) if self.holders.is_current(scope) else None

    def supersede(self, founder: str) -> None:
        self.superseded_by = founder
        self.show(self.signed)

    def was_given(self, user: str, program: Member) -> bool:
        """Whether an earlier founder left this program enrolled for its owner."""
        return any(user == OWNER_AT + each.predecessor and program.key_id in each.programs for each in self._mandates)

    def learn(self, signed: SignedRoster, ca_certificate: bytes) -> None:
        """Takes a roster that a peer passed on. It holds at once: the founder has it on disk."""
        try:
            roster = Roster.FromString(signed.roster)
            if not (lineage.may_replace(roster, self.roster) and lineage.is_genuine(signed, roster, ca_certificate)):
                return
        except DecodeError:
            return
        self._is_unstored = True
        self._store.post(self.store_shown)
        self.show(signed)

    def show_unless_outranked(self, signed: SignedRoster) -> None:
        """For the founder's own edit, during whose commit it may have learned of a list that it had lost."""
        if lineage.rank_of(Roster.FromString(signed.roster)) > self.rank:
            self.show(signed)

    async def on_disk(self) -> None:
        """Returns once a crash could no longer bring back an earlier roster, and with it a replaced token."""
        if self._is_unstored:
            shown = self.signed
            await self._store.write(self.store_shown)
            self._is_unstored = self.signed is not shown

    def store_shown(self, tx: Tx) -> None:
        if self.rank > lineage.rank_of(old := Roster.FromString(stored_roster(tx).roster)):
            self.store(tx, self.signed)
            for listener in self.on_learned:
                listener(tx, old, self.roster)

    def store(self, tx: Tx, signed: SignedRoster) -> None:
        old, new = (ids_in(Roster.FromString(each.roster)) for each in (stored_roster(tx), signed))
        tx.run("REPLACE INTO roster VALUES (1, ?)", signed.SerializeToString())
        note_arrivals(tx, old, new)
        if gone := sorted(self.holders.kept_as(*holder) for holder in old.items() - new.items()):
            owners = [scope for scope in gone if scope.startswith(OWNER_AT)]
            members = {key.partition(".")[0]: key for key in (scope.removeprefix(OWNER_AT) for scope in owners)}
            removals = Removals(members, [scope for scope in gone if not scope.startswith(OWNER_AT)], owners)
            for listener in self.on_removed:
                listener(tx, removals)
