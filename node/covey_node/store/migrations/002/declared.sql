-- For a worker's `workspace` that is a repository: the last HEAD there that no turn has made, and its `.covey.toml`.
CREATE TABLE workspace_heads (
    workspace TEXT PRIMARY KEY,
    commit_id TEXT NOT NULL, -- empty if a turn made the repository
    checks TEXT NOT NULL,
    fault TEXT NOT NULL, -- why the file is refused
    left_at TEXT NOT NULL -- HEAD when the last turn there ended; empty during a turn, and after a crash in one
) STRICT;
