"""Writes store/schema.sql: where the migrations arrive, and so what a new home starts with."""

import contextlib
import sqlite3

from covey_node.store.migrate import FORMAT_VERSION, SCHEMA_FILE
from covey_node.store.upgrading import upgrade

HEADER = "-- Today's schema. Written by `make generate` from migrations/, whose files say more about each table.\n"
_STATEMENTS = """
    SELECT type, sql FROM sqlite_schema
    WHERE sql NOT NULL AND tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
        AND tbl_name NOT IN ('sqlite_sequence', '_sqlite_migrations')
    ORDER BY tbl_name, type != 'table', name
"""


def schema_of(db: sqlite3.Connection) -> str:
    statements = db.execute(_STATEMENTS)
    return HEADER + "".join(f"\n{sql};\n" if kind == "table" else f"{sql};\n" for kind, sql in statements)


def migrated_schema() -> str:
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        upgrade(db, 0, FORMAT_VERSION)
        return schema_of(db)


if __name__ == "__main__":
    SCHEMA_FILE.write_text(migrated_schema(), encoding="utf-8")
