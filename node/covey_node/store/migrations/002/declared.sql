-- The `.covey.toml` at the HEAD of a workspace that is no worktree, before a user's task began there.
CREATE TABLE workspace_checks (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    workspace TEXT NOT NULL,
    text TEXT NOT NULL,
    fault TEXT NOT NULL -- why the file is refused
) STRICT;
