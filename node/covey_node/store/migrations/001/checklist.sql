CREATE TABLE items (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint BLOB NOT NULL, -- of the request that added it
    title TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('open', 'in_progress', 'blocked', 'done')),
    owner TEXT NOT NULL,
    revision INTEGER NOT NULL,
    task INTEGER REFERENCES tasks ON DELETE SET NULL,
    task_id TEXT NOT NULL,
    lease_expires_at REAL,
    created_at REAL NOT NULL, -- never the same twice for one scope, so that it orders them
    updated_at REAL NOT NULL,
    description TEXT NOT NULL,
    UNIQUE (scope, key),
    CONSTRAINT a_lease_has_an_owner CHECK (lease_expires_at IS NULL OR owner != '')
) STRICT;
CREATE INDEX items_in_order ON items (scope, created_at);
CREATE INDEX items_free ON items (scope, created_at) WHERE owner = '' AND status = 'open';
CREATE INDEX items_by_task ON items (task) WHERE task IS NOT NULL;
CREATE INDEX items_by_lease ON items (lease_expires_at) WHERE lease_expires_at IS NOT NULL;
