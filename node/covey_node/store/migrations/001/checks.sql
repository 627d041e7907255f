CREATE TABLE decisions (
    id TEXT PRIMARY KEY,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    scope TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    status TEXT NOT NULL,
    digest TEXT NOT NULL,
    record BLOB NOT NULL, -- Decision
    UNIQUE (task, attempt, turn)
) STRICT;
CREATE INDEX decisions_open ON decisions (status) WHERE status IN ('waiting', 'running');
CREATE INDEX decisions_rejected ON decisions (scope, digest) WHERE status = 'rejected';

-- The protected files of a task that has no worktree, as they were before its first turn.
CREATE TABLE baselines (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    files TEXT NOT NULL -- JSON: the digest of each path
) STRICT;

-- Changes to protected files that tasks have left in a workspace, where the next task finds them.
CREATE TABLE tampering (
    place TEXT PRIMARY KEY, -- the workspace, and the version of the profile
    changes TEXT NOT NULL -- JSON: see checks/baselines.py
) STRICT;
