-- The workers that the owner has paused.
CREATE TABLE pauses (worker TEXT PRIMARY KEY) STRICT;
