-- Who this node is. The keys are here so that joining a mesh is one transaction.
CREATE TABLE identity (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    name TEXT NOT NULL,
    epoch TEXT NOT NULL,
    key BLOB NOT NULL,
    certificate BLOB NOT NULL,
    ca_certificate BLOB NOT NULL,
    ca_key BLOB -- on the founder only
) STRICT;

CREATE TABLE roster (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    signed BLOB NOT NULL -- SignedRoster
) STRICT;

CREATE TABLE invites (
    key_id TEXT PRIMARY KEY,
    expires_at REAL NOT NULL,
    used_by TEXT -- the key id of the member that it made
) STRICT;
