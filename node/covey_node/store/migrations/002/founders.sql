-- The latest change to each member or user, to tell its owner if that is lost: see membership/own_changes.py.
CREATE TABLE own_changes (subject TEXT PRIMARY KEY, version INTEGER NOT NULL, text TEXT NOT NULL) STRICT;

-- From a restore until the first link. What a founder changes meanwhile gives way to the changes that it has forgotten.
CREATE TABLE restored_alone (only_row INTEGER PRIMARY KEY CHECK (only_row = 1)) STRICT;

-- On a founder that was replaced and removed while it was away, and so gets no later list.
CREATE TABLE superseded (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    founder TEXT NOT NULL
) STRICT;
