"""Adds the audit log. Each operation appends its own entries, but settings also change without one."""

from functools import partial

from covey.v1.mesh_pb2 import Roster
from covey_node.app.core import Core
from covey_node.audit import settings_changes
from covey_node.audit.entries import Action, append
from covey_node.operations.audit import Audit
from covey_node.store.transaction import Tx
from covey_node.users.callers import OWNER, acting_user
from covey_node.users.roster import stored_roster


def install(core: Core) -> None:
    # No one else can change settings, or join a mesh.
    owner = acting_user(OWNER, core.name)
    note = partial(settings_changes.note, owner=owner)

    def joined(tx: Tx) -> None:
        append(tx, owner, Action.MESH_JOINED, Roster.FromString(stored_roster(tx).roster).founder)

    core.mesh.on_joined.append(joined)
    core.operations.add(Audit(core.store))
    core.on_recovering.append(lambda tx: note(tx, settings=core.settings.current, when="while the node was down"))
    core.settings.on_changed.append(lambda: core.store.post(partial(note, settings=core.settings.current)))
