-- A row here says that this file is a copy, and that the node it came from may have gone on since.
CREATE TABLE copied (only_row INTEGER PRIMARY KEY CHECK (only_row = 1)) STRICT;
