"""A start goes through what the last run left record by record, and `doctor` names what it had to set aside."""

import contextlib
import json
import sqlite3

import pytest

from covey_node.tasks import rows
from covey_node.tasks.lifecycle import Lifecycle
from tests.app.in_process import serving
from tests.app.test_setting_aside import GARBAGE, HANG, WORKERS, ending, named, sql
from tests.cluster import Node, until_task
from tests.upgrades import homes
from tests.upgrades.test_homes import ClockFrom


@pytest.mark.system
async def test_damaged_tasks_stop_no_start_and_doctor_names_them_whether_the_node_runs_or_not(cluster):
    def doctors_words():
        return json.dumps(json.loads(node.covey("doctor", "--json").stdout)["checks"])

    cluster.nodes.append(node := Node(cluster.folder / "a", "a", workers=WORKERS))
    node.may_err = True
    node.start()
    async with node.client() as covey:
        await covey.send("one", HANG, task_id="bad-running")
        await until_task(covey, "bad-running", "running")
        for task_id in ("bad-queued", "bad-prompt", "sound"):
            await covey.send("one", "return 'Done.'", task_id=task_id)
        await covey.send("one", "return 'Done.'", task_id="dependent", after_any=["bad-queued"])
    node.kill()
    sql(node, "UPDATE tasks SET record = ? WHERE task_id IN ('bad-running', 'bad-queued')", GARBAGE)
    prompt = "UPDATE assignments SET assignment = ? WHERE task = (SELECT seq FROM tasks WHERE task_id = 'bad-prompt')"
    sql(node, prompt, GARBAGE)
    await node.restart()
    damaged = ("bad-running", "bad-queued", "bad-prompt")
    async with node.client() as covey:
        assert [await ending(covey, task_id) for task_id in ("sound", "dependent")] == [("completed", "")] * 2
        assert [await ending(covey, task_id) for task_id in damaged] == [("interrupted", "unreadable")] * 3
    while_up = doctors_words()
    node.kill()
    for words in (while_up, doctors_words()):
        assert [task_id for task_id in (*damaged, "dependent") if task_id in words] == list(damaged)
    await node.restart()
    assert node.covey("doctor", "--dismiss").returncode == 0
    assert "bad-" not in doctors_words()
    assert sql(node, "SELECT content FROM set_aside") == [(GARBAGE,)] * 3


@pytest.fixture
def kept_home(tmp_path):
    """Its tasks `running`, `queued` and `dependent` are open."""
    node, file = homes.new_node(tmp_path), homes.FOLDER / "format-001.sql"
    with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
        db.executescript(file.read_text(encoding="utf-8"))
    return node, ClockFrom(json.loads(file.with_suffix(".json").read_text(encoding="utf-8"))["written_at"])


@pytest.mark.parametrize("restored", [False, True], ids=["after_a_crash", "after_a_restore"])
async def test_a_task_that_cannot_be_recovered_is_set_aside_alone(kept_home, monkeypatch, restored):
    def apply(self, tx, row, event, code="", *more, apply=Lifecycle.apply, **named):
        if row.task.task_id == "running" and code in ("restart", "restored"):
            raise ValueError("poison")
        apply(self, tx, row, event, code, *more, **named)

    node, clock = kept_home
    monkeypatch.setattr(Lifecycle, "apply", apply)
    if restored:
        sql(node, "INSERT INTO copied VALUES (1)")
    async with serving(node, clock) as (core, owner):
        assert await named(owner) == {("task", "running")}
        states = dict(core.store.reader.all("SELECT task_id, state FROM tasks"))
        assert (states["running"], states["dependent"]) == ("interrupted", "interrupted" if restored else "queued")


@pytest.mark.parametrize("table", ["tasks", "assignments", "watchers", "notifications", "memories"])
async def test_a_node_starts_and_works_with_every_record_of_a_table_damaged(kept_home, table):
    node, clock = kept_home
    column = "assignment" if table == "assignments" else "record"
    assert sql(node, f"UPDATE {table} SET {column} = ? RETURNING 1", GARBAGE)
    async with serving(node, clock) as (core, owner):
        for seq in core.store.reader.column("SELECT seq FROM tasks WHERE task_id = 'queued'"):
            await core.store.write(lambda tx, seq=seq: core.stopping.stop(tx, rows.get(tx, seq), "asked"))
        assert (await owner.run("script", "return 'Next.'")).report == "Next."
        assert "step" not in {kind for kind, _ in await named(owner)}
