-- The tasks that may yet be handed back, at their origin and their executor: see tasks/provisional.py.
CREATE TABLE provisional (task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE) STRICT;

-- The peers on which a user's task has had a checkout of a repository, so that they have its history.
CREATE TABLE repositories_sent (
    scope TEXT NOT NULL,
    source TEXT NOT NULL,
    executor TEXT NOT NULL,
    PRIMARY KEY (scope, source, executor)
) STRICT, WITHOUT ROWID;
