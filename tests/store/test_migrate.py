"""A new home and an upgraded one have the same schema, and only the second pays for it."""

import contextlib
import sqlite3
import subprocess
import sys

from covey_node.store.migrate import SCHEMA_FILE
from scripts.schema import migrated_schema, schema_of
from tests.upgrades.homes import FOLDER

OPEN = """
import pathlib, sys
from covey_node.clock import Clock
from covey_node.store.database import Store
Store(pathlib.Path(sys.argv[1]), Clock())
print("sqlite_utils" in sys.modules)
"""


def connected(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def of_format_1(path):
    with connected(path) as db:
        db.executescript((FOLDER / "format-001.sql").read_text(encoding="utf-8"))
    return path


def opening_imports_sqlite_utils(path):
    return subprocess.check_output([sys.executable, "-c", OPEN, path], text=True) == "True\n"


def test_the_migrations_arrive_at_the_schema():
    assert migrated_schema() == SCHEMA_FILE.read_text(encoding="utf-8"), "Run `make generate`."


def test_only_an_upgrade_imports_sqlite_utils_and_it_ends_where_a_new_home_starts(tmp_path):
    new, old = tmp_path / "new.db", of_format_1(tmp_path / "old.db")
    assert [opening_imports_sqlite_utils(path) for path in (new, old, old)] == [False, True, False]
    with connected(new) as made, connected(old) as upgraded:
        assert schema_of(made) == schema_of(upgraded)
