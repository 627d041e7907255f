"""What a node does when it learns that another has taken its place as founder, or that its list does not count."""

import base64
import logging
from collections.abc import Callable, Iterable

from google.protobuf.message import DecodeError

from covey.errors import CoveyError
from covey.v1.mesh_pb2 import Roster, Succession
from covey.v1.watcher_pb2 import Notification
from covey_node.membership import own_changes
from covey_node.membership.identity import Identity
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users import lineage
from covey_node.users.roster import Directory

log = logging.getLogger(__name__)

_DETAIL = "succession"
_MOST_NAMED = 50


def proof_for(directory: Directory, key_id: str) -> dict[str, str]:
    """For the refusal of a founder that has been removed. It gets to see no later list."""
    found = [each for each in directory.roster.successions if lineage.mandate_of(each).predecessor_key_id == key_id]
    return {_DETAIL: base64.b64encode(found[-1].SerializeToString()).decode()} if found else {}


class SteppingDown:
    def __init__(self, identity: Identity, directory: Directory, store: Store) -> None:
        self._identity, self._directory, self._store = identity, directory, store
        # Tells the owner something, and whether it needs them.
        self.notify: Callable[[Tx, Notification, bool], None] = lambda *_: None
        # Takes that back, once someone has changed the list again or this node has joined anew.
        self.resolve: Callable[[Tx], None] = lambda _: None

    def learned(self, tx: Tx, old: Roster, new: Roster) -> None:
        own, differing = self._identity.name, own_changes.differences(old, new)
        if old.founder != own:
            if differing:
                self.resolve(tx)
            if lineage.authorities(old) == lineage.authorities(new):
                own_changes.record(tx, differing, new.version)
                return
        later = new.successions[len(old.successions) :]
        seen = later[0].begun_from if later and lineage.shared_steps(old, new) == len(old.successions) else 0
        lost = [text for subject, text in own_changes.take(tx, seen).items() if subject in differing]
        if old.founder != own:
            if lost:
                # The founder that made them may be gone for good, so no one else can tell.
                text = f"{own} had a later list from {old.founder} than the one that {new.founder} went on from."
                self._tell(tx, f"{new.founder} is now the founder", text, lost, f"Make them again on {new.founder}.")
        elif new.founder != own:
            tx.run("DELETE FROM invites")
            title, text = f"{new.founder} is now the founder", f"{own} is an ordinary member, and its invites are void."
            self._tell(tx, title, text, lost, f"Make them again on {new.founder}." * bool(lost))
        elif lost:
            title, text = "A peer had a newer list of members and users", f"It has replaced that of {own}."
            self._tell(tx, title, text, lost, "Make them again.")

    def refused(self, error: CoveyError) -> None:
        directory, own = self._directory, self._identity.name
        try:
            succession = Succession.FromString(base64.b64decode(error.details.get(_DETAIL, "")))
        except (ValueError, DecodeError):
            return
        if directory.founder != own or not lineage.ends_term(
            succession, directory.roster, self._identity.ca_certificate
        ):
            return
        if (founder := lineage.mandate_of(succession).founder) == own:
            return

        def step_down(tx: Tx) -> None:
            tx.run("REPLACE INTO superseded VALUES (1, ?)", founder)
            tx.run("DELETE FROM invites")
            text = f"{founder} was promoted, and {own} has been removed from the mesh."
            action = "Get an invite from the founder, and run `covey peer join INVITE` here."
            lost = own_changes.take(tx, succession.begun_from).values()
            self._tell(tx, f"{own} is no longer the founder", text, lost, action)

        self._store.post(step_down)
        directory.supersede(founder)

    def joined(self, tx: Tx) -> None:
        tx.run("DELETE FROM superseded")
        tx.run("DELETE FROM invites")
        own_changes.forget(tx)
        self.resolve(tx)

    def _tell(self, tx: Tx, title: str, text: str, lost: Iterable[str], action: str) -> None:
        if changes := list(lost):
            more = f"; and {len(changes) - _MOST_NAMED:,} more" * (len(changes) > _MOST_NAMED)
            text += f" These changes are lost: {'; '.join(changes[:_MOST_NAMED])}{more}."
        self.notify(tx, Notification(title=title, text=text, action=action), bool(action))
        tx.after_commit(lambda: log.log(logging.WARNING if action else logging.INFO, "%s. %s", title, text))
