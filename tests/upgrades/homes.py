"""Small homes in each store format, which every later version must open whole.

`make store-fixture` writes today's: `homes/format-NNN.sql` is the database, and `.json` what its user saw in it.
"""

import asyncio
import contextlib
import json
import sqlite3
import tempfile
import time
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from covey_node.clock import Clock
from covey_node.store.migrate import FORMAT_VERSION
from tests.app.in_process import serving
from tests.cluster import ROOT, Node, python_worker, until_task

FOLDER = Path(__file__).with_name("homes")
ENDED = ("completed", "long", "blocked", "cancelled", "not-run")
LONG_REPORT = "".join(f"line {number} of a report that needs a second page: é\n" for number in range(300))
_HEADING = "-- Written by `make store-fixture`. Its keys were made for this file, and guard nothing."


def new_node(folder):
    return Node(folder / "home", "a", workers={"script": python_worker("script", concurrency=1)})


async def view(owner, alice):
    """What stays as it is when a node starts. A later version may add to it."""
    records = {
        "users": await owner.users(),
        "tasks": [await alice.get(task_id, with_prompt=True) for task_id in ENDED],
        "items": (await alice.items.list()).items,
        "watchers": [await alice.watchers.get(task_id) for task_id in ("completed", "queued")],
        "memories": [await alice.memory.recall("releases")],
    }
    return {
        kind: [MessageToDict(record, preserving_proto_field_name=True) for record in found]
        for kind, found in records.items()
    }


async def _fill(alice):
    await alice.run("script", "return 'Done.'", task_id="completed")
    await alice.run("script", f"return {LONG_REPORT!r}", task_id="long")
    await alice.run("script", "return 'RESULT: blocked'", task_id="blocked")
    await alice.run("script", "return 'never'", task_id="not-run", after=["blocked"])
    await alice.send("script", "await asyncio.Event().wait()", task_id="running")
    await until_task(alice, "running", "running")
    await alice.send("script", "return 'never'", task_id="cancelled")
    await alice.cancel("cancelled")
    await alice.send("script", "await asyncio.Event().wait()", task_id="queued", due="7d")
    await alice.send("script", "return 'In the end.'", task_id="dependent", after_any=["running", "queued"])
    item = await alice.items.add("Write the notes", description="For the release.", task_id="completed")
    await alice.items.claim(item.id, "script")
    await alice.memory.remember("Releases are cut on Tuesdays.", files=["Makefile"])


def _dump(db):
    """Not `iterdump`, whose output cannot be loaded if it has a full-text index."""
    kinds = {name: kind for _, name, kind, *_ in db.execute("PRAGMA main.table_list")}
    schema = db.execute("SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY rowid").fetchall()
    tables = {name: sql for kind, name, sql in schema if kind == "table"}
    yield from (f"{_HEADING}\nPRAGMA user_version = {FORMAT_VERSION}", "BEGIN")
    comes_by_itself = {name for name in tables if kinds[name] == "shadow" or name.startswith("sqlite_")}
    yield from (sql for name, sql in tables.items() if name not in comes_by_itself)
    for name in sorted(tables, key=comes_by_itself.__contains__):
        if name in comes_by_itself:
            yield f"DELETE FROM {name}"
        if kinds[name] != "virtual":
            values = " || ', ' || ".join(f'quote("{column[1]}")' for column in db.execute(f"PRAGMA table_info({name})"))
            yield from (f"INSERT INTO {name} VALUES ({row})" for (row,) in db.execute(f"SELECT {values} FROM {name}"))
    # Last, so that no trigger fires on the rows.
    yield from (sql for kind, _, sql in schema if kind != "table")
    yield "COMMIT"


async def write(into):
    with tempfile.TemporaryDirectory() as scratch:
        node = new_node(Path(scratch))
        async with serving(node, Clock()) as (_, owner):
            user = await owner.add_user("alice")
            async with node.client(user) as alice:
                await _fill(alice)
                seen = {"written_at": time.time(), "credential": user.credential, "view": await view(owner, alice)}
                with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
                    sql = "".join(f"{statement};\n" for statement in _dump(db))
    text = json.dumps(seen, indent=1, ensure_ascii=False, sort_keys=True) + "\n"
    for path in (scratch, str(ROOT)):
        assert path not in sql + text and path.encode().hex().upper() not in sql, f"the home mentions {path}"
    into.mkdir(exist_ok=True)
    (file := into / f"format-{FORMAT_VERSION:03}.sql").write_text(sql, encoding="utf-8")
    file.with_suffix(".json").write_text(text, encoding="utf-8")
    return file


if __name__ == "__main__":
    print(f"Wrote {asyncio.run(write(FOLDER)).relative_to(ROOT)} and its .json")
