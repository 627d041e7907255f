"""What is stored belongs to an id, and no longer to a name. Those who hold a name now keep what lies under it."""

from sqlite_utils import Database

from covey.v1.mesh_pb2 import Envelope, Roster, SignedRoster
from covey_node.store.upgrading import records_of, rewrite
from covey_node.users.holders import UNKNOWN, ids_in

_TABLES = """
-- Everyone whom this node has seen hold a name: see users/holders.py.
CREATE TABLE holders (
    name TEXT NOT NULL, -- a user's, or owner@NODE for a member
    id TEXT NOT NULL,
    bare INTEGER NOT NULL, -- their records are kept under the name alone
    since REAL NOT NULL,
    PRIMARY KEY (name, id)
) STRICT, WITHOUT ROWID;

-- Which holder of the name in `sender` or `executor` is meant, if not the one that is kept under the name alone.
ALTER TABLE tasks ADD COLUMN peer_key TEXT NOT NULL DEFAULT '';
"""


def step(db: Database) -> None:
    db.executescript(_TABLES)
    ids: dict[str, str] = {}
    for _, signed in records_of(db, "roster", "signed", SignedRoster):
        ids = ids_in(Roster.FromString(signed.roster))
    db.conn.executemany("INSERT INTO holders VALUES (?, ?, 1, 0)", ids.items())

    def add_id(envelope: Envelope) -> None:
        """It may arrive when the name is someone else's."""
        body = getattr(envelope, envelope.WhichOneof("body") or "seq")
        named = getattr(body, "key", body)
        if hasattr(named, "acting_user"):
            named.acting_user_id = ids.get(named.acting_user, UNKNOWN)

    rewrite(db, "outbox", "envelope", Envelope, add_id)
