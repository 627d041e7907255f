-- The newest protocol in which each peer has linked: see membership/versions.py.
CREATE TABLE peer_protocols (peer TEXT PRIMARY KEY, protocol INTEGER NOT NULL) STRICT;
-- Not from `catalogs`: that has peers with which there can be no link, and of whose upgrade this node would never hear.
INSERT INTO peer_protocols SELECT peer, 1 FROM sent;

-- Attempts that were open on a peer when the database left format 1, and so went out with no grant.
CREATE TABLE sent_without_grant (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    attempt INTEGER NOT NULL
) STRICT;
INSERT INTO sent_without_grant SELECT seq, attempt FROM tasks WHERE executor != '' AND settled_at IS NULL;

-- Tasks that a peer has begun at this node's call, and of which this node has no record: see delegation/errands.py.
CREATE TABLE errands (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    scope TEXT NOT NULL,
    holder TEXT NOT NULL,
    task_id TEXT NOT NULL,
    attempt INTEGER NOT NULL
) STRICT;
CREATE INDEX errands_by_task ON errands (scope, holder, task_id);

-- Assignments whose grant its issuers have yet to confirm: see delegation/confirming.py.
CREATE TABLE unconfirmed (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    peer TEXT NOT NULL,
    scope TEXT NOT NULL, -- whose it claims to be
    task_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    envelope BLOB NOT NULL,
    UNIQUE (peer, scope, task_id)
) STRICT;
CREATE INDEX unconfirmed_in_order ON unconfirmed (peer, scope);

-- Children that have ended, and of which a descendant has not: see tasks/family.py.
CREATE TABLE outlived (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    parent INTEGER NOT NULL
) STRICT;
CREATE INDEX outlived_by_parent ON outlived (parent);
