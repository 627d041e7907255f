"""An upgrade arrives at the schema of a new home, or changes nothing."""

import contextlib
import re
import resource
import signal
import sqlite3
import subprocess
import sys

from sqlite_utils import Database

from covey.v1.task_pb2 import Task
from covey_node import backup
from covey_node.home import Home
from covey_node.store.migrate import FORMAT_VERSION, SCHEMA_FILE
from covey_node.store.upgrading import rewrite
from scripts.schema import migrated_schema, schema_of
from tests.cluster import Node
from tests.upgrades.homes import FOLDER

OPEN = """
import pathlib, sys
from covey_node.clock import Clock
from covey_node.store.database import Store
Store(pathlib.Path(sys.argv[1]), Clock())
print("sqlite_utils" in sys.modules)
"""
# With so small a cache, what the upgrade has done so far is in the files when it is killed.
UPGRADE = """
import os, pathlib, sqlite3, sys
from covey_node.store.migrate import migrate
path, killed_at, statements = pathlib.Path(sys.argv[1]), int(sys.argv[2]), []
db = sqlite3.connect(path, isolation_level=None)
db.execute("PRAGMA cache_size = 1")
db.set_trace_callback(lambda sql: statements.append(sql) or len(statements) == killed_at and os.kill(os.getpid(), 9))
migrate(db, path)
print(len(statements))
"""


def connected(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def of_format_1(path):
    with connected(path) as db:
        db.executescript((FOLDER / "format-001.sql").read_text(encoding="utf-8"))
        messages = [(position, bytes([position]) * 10_000) for position in range(100)]
        db.executemany("INSERT INTO model_messages VALUES ('alice', 'w', 'main', ?, ?)", messages)
    return path


def content_of(path):
    with connected(path) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        rows = {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in tables}
        return rows | {"format": db.execute("PRAGMA user_version").fetchone()[0], "schema": schema_of(db)}


def upgrade_in_a_process(path, killed_at=0):
    """It prints how many statements that took."""
    return subprocess.run([sys.executable, "-c", UPGRADE, path, str(killed_at)], stdout=subprocess.PIPE, text=True)


def opening_imports_sqlite_utils(path):
    return subprocess.check_output([sys.executable, "-c", OPEN, path], text=True) == "True\n"


def test_the_migrations_arrive_at_the_schema():
    assert migrated_schema() == SCHEMA_FILE.read_text(encoding="utf-8"), "Run `make generate`."


def test_only_an_upgrade_imports_sqlite_utils_and_it_ends_where_a_new_home_starts(tmp_path):
    new, old = tmp_path / "new.db", of_format_1(tmp_path / "old.db")
    assert [opening_imports_sqlite_utils(path) for path in (new, old, old)] == [False, True, False]
    with connected(new) as made, connected(old) as upgraded:
        assert schema_of(made) == schema_of(upgraded)


def test_an_upgrade_drops_no_index_trigger_or_named_check(tmp_path):
    """`transform()` makes a table anew. What a step means to drop goes with its table, or is listed here."""
    with connected(of_format_1(tmp_path / "old.db")) as db:
        old = db.execute("SELECT tbl_name, name, sql FROM sqlite_schema WHERE sql NOT NULL").fetchall()
    today = SCHEMA_FILE.read_text(encoding="utf-8").replace('"', "")
    named = {
        word
        for table, name, sql in old
        if f"CREATE TABLE {table} " in today
        for word in (name, *re.findall(r"CONSTRAINT (\w+)", sql))
    }
    assert {word for word in named if not re.search(rf"\b{word}\b", today)} == {"decisions_open", "decisions_rejected"}


def test_an_upgrade_that_is_killed_changes_nothing_and_the_next_one_keeps_all(tmp_path):
    statements = int(upgrade_in_a_process(of_format_1(tmp_path / "trial.db")).stdout)
    before = content_of(path := of_format_1(tmp_path / "covey.db"))
    for killed_at in (statements // 3, 2 * statements // 3, statements):
        assert upgrade_in_a_process(path, killed_at).returncode == -signal.SIGKILL
        assert content_of(path) == before
    assert upgrade_in_a_process(path).returncode == 0
    after = content_of(path)
    assert after["format"] == FORMAT_VERSION
    for table in ("model_messages", "sqlite_sequence", "assignments", "audit", "memory_words"):
        assert before[table] and set(before[table]) <= set(after[table])


def test_an_upgrade_with_no_room_loses_nothing_and_says_so(tmp_path):
    node = Node(tmp_path / "a", "a")
    before = content_of(path := of_format_1(node.home / "covey.db"))
    refused = subprocess.run(
        [sys.executable, "-m", "covey_node", "serve", "--home", node.home],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
        capture_output=True,
        text=True,
    )
    assert refused.returncode == 1
    assert "Nothing is lost: it still has format 1" in " ".join(refused.stderr.split())
    assert content_of(path) == before


def test_a_backup_keeps_its_format_and_so_is_a_way_back(tmp_path):
    home, restored = Home(tmp_path / "home"), Home(tmp_path / "restored")
    home.path.mkdir()
    before = content_of(of_format_1(home.database_file))
    backup.back_up(home, tmp_path / "copy", with_workspaces=False)
    backup.restore(restored, tmp_path / "copy", replace=False)
    assert content_of(restored.database_file) == before | {"copied": [(1,)]}
    assert upgrade_in_a_process(restored.database_file).returncode == 0
    assert content_of(restored.database_file)["copied"] == [(1,)]


def test_a_step_rewrites_every_record_that_can_be_read():
    db, tasks = Database(memory=True), [Task(attempt=number) for number in range(250)]
    db.table("tasks").insert_all({"record": record} for record in [b"\xff", *map(Task.SerializeToString, tasks)])
    rewrite(db, "tasks", "record", Task, lambda task: setattr(task, "turns", task.attempt + 1))
    damaged, *others = [record for (record,) in db.execute("SELECT record FROM tasks")]
    assert (damaged, [Task.FromString(record).turns for record in others]) == (b"\xff", list(range(1, 251)))
