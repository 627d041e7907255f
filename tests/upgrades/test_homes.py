"""Each kept home opens whole in today's version."""

import contextlib
import json
import sqlite3
import time
from types import SimpleNamespace

import pytest

from covey_node.clock import Clock
from covey_node.store.migrate import FORMAT_VERSION
from tests.app.in_process import serving
from tests.upgrades import homes


class ClockFrom(Clock):
    """Or the home's tasks would be pruned, once it is a month old."""

    def __init__(self, start):
        self._behind_s = time.time() - start

    def now(self):
        return time.time() - self._behind_s


def only_fields_of(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: only_fields_of(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(only_fields_of, old, new))
    return new


async def assert_opens_whole(file, folder):
    node, kept = homes.new_node(folder), json.loads(file.with_suffix(".json").read_text(encoding="utf-8"))
    with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
        db.executescript(file.read_text(encoding="utf-8"))
    user = SimpleNamespace(credential=kept["credential"])
    async with serving(node, ClockFrom(kept["written_at"])) as (_, owner), node.client(user) as alice:
        assert only_fields_of(kept["view"], await homes.view(owner, alice)) == kept["view"]
        assert await alice.output("long") == homes.LONG_REPORT
        assert (await alice.get("running")).state == "interrupted"
        assert (await alice.send("script", "return 'Done.'", task_id="completed")).state == "completed"
        await alice.cancel("queued")
        assert (await alice.wait("dependent")).report == "In the end."
    with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert not db.execute("PRAGMA foreign_key_check").fetchall()


KEPT = sorted(homes.FOLDER.glob("*.sql"))


def test_a_home_is_kept():
    assert KEPT


@pytest.mark.parametrize("file", KEPT, ids=lambda file: file.stem)
async def test_a_home_of_each_kept_format_opens_whole(file, tmp_path):
    await assert_opens_whole(file, tmp_path)


async def test_a_home_written_now_opens_whole_and_a_lost_row_is_noticed(tmp_path):
    file = await homes.write(tmp_path)
    await assert_opens_whole(file, tmp_path / "whole")
    with file.open("a") as sql:
        sql.write("DELETE FROM items;")
    with pytest.raises(AssertionError, match="items"):
        await assert_opens_whole(file, tmp_path / "damaged")
