"""The changes that this node has made or seen under one founder, so that it can say which another list lacks."""

from covey.v1.mesh_pb2 import Roster
from covey_node.store.transaction import Tx

_KEPT = 1000


def differences(old: Roster, new: Roster) -> dict[str, str]:
    """By subject, in words. Addresses are left out, since the next founder records them again."""
    found = {}
    was, now = ({each.name: (each.key_id, each.acts_for[:]) for each in r.members} for r in (old, new))
    for name in was.keys() | now.keys():
        if (before := was.get(name)) != (after := now.get(name)):
            verb = "removed" if not after else "changed the users of" if before and before[0] == after[0] else "added"
            found[f"member {name}"] = f"{verb} the member {name}"
    had, has = (
        {each.user.name: each.token_sha256 or each.ended_token_sha256 for each in r.accounts} for r in (old, new)
    )
    for name in had.keys() | has.keys():
        if had.get(name) != has.get(name):
            verb = "removed" if name not in has else "replaced the token of" if name in had else "added"
            found[f"user {name}"] = f"{verb} the user {name}"
    return found


def record(tx: Tx, changes: dict[str, str], version: int) -> None:
    rows = [(subject, version, text) for subject, text in sorted(changes.items())]
    tx.execute_many("REPLACE INTO own_changes VALUES (?, ?, ?)", rows)
    tx.run("DELETE FROM own_changes WHERE rowid <= (SELECT max(rowid) FROM own_changes) - ?", _KEPT)


def take(tx: Tx, after_version: int) -> dict[str, str]:
    """Those after a version, in order. All are then forgotten."""
    rows = tx.all("SELECT subject, version, text FROM own_changes ORDER BY rowid")
    forget(tx)
    return {subject: text for subject, version, text in rows if version > after_version}


def forget(tx: Tx) -> None:
    tx.run("DELETE FROM own_changes")
