-- Attempts that their user has abandoned, until their executor has said how they ended.
CREATE TABLE abandoned (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    attempt INTEGER NOT NULL,
    peer TEXT NOT NULL,
    PRIMARY KEY (task, attempt)
) STRICT, WITHOUT ROWID;

-- For each task that stayed behind when its conversation moved: the task whose place and session go on.
CREATE TABLE successors (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    successor INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE
) STRICT;
CREATE INDEX successors_by_successor ON successors (successor);
