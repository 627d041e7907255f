CREATE TABLE schedules (
    name TEXT PRIMARY KEY,
    timing TEXT NOT NULL, -- the expression and zone that `handled_until` holds for
    handled_until REAL NOT NULL, -- no tick up to this time is still to be sent
    record BLOB NOT NULL -- Schedule, with only the fields on its last tick
) STRICT;
