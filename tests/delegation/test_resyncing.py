"""Losing a disk."""

import asyncio
import shutil
import sqlite3

import pytest

from covey import errors
from covey_node.backup import back_up, restore
from covey_node.home import Home
from covey_node.store.migrate import FORMAT_VERSION
from tests.cluster import free_address, python_worker, until, until_linked, until_task

NODE = {"workers": {"py": python_worker("script"), "solo": python_worker("script", persistent=True)}}
HANG = "await asyncio.Event().wait()"


@pytest.fixture
def runs(tmp_path):
    (file := tmp_path / "runs").touch()
    return file


def counted(runs, then="return 'ran'"):
    return f"with open({str(runs)!r}, 'a') as runs: runs.write(turn.task_id + ' ')\n{then}"


async def lose_disk_and_restore(node, backup):
    node.kill()
    shutil.rmtree(node.home)
    restored = await asyncio.to_thread(node.covey, "restore", backup)
    assert restored.returncode == 0, restored.stderr
    await node.restart()


async def test_a_restored_executor_runs_nothing_twice_and_leaves_nothing_hanging(cluster, runs, tmp_path):
    a, b = cluster.mesh(a=NODE, b=NODE)
    async with a.client() as covey, b.client() as local:
        await local.run("solo", "(turn.session_dir / 'note').write_text('kept')\nreturn 'before'", task_id="before")
        await local.send("solo", HANG, task_id="gate")
        await local.send("solo", counted(runs), task_id="queued-in-the-copy")
        await covey.send("py@b", counted(runs, HANG), task_id="running-in-the-copy")
        await until_task(covey, "running-in-the-copy", "running")
        assert (await asyncio.to_thread(b.covey, "backup", tmp_path / "copy")).returncode == 0

        await local.cancel("gate")
        await local.wait("queued-in-the-copy")
        await covey.send("py@b", counted(runs, f"await turn.write('begun')\n{HANG}"), task_id="not-in-the-copy")
        await until_task(covey, "not-in-the-copy", lambda task: task.report)
        b.kill()
        await until_linked(covey, "b", connected=False)
        await covey.send("py@b", counted(runs), task_id="never-sent")
        await lose_disk_and_restore(b, tmp_path / "copy")

        ended = [await covey.wait(name) for name in ("running-in-the-copy", "not-in-the-copy", "never-sent")]
        assert [(task.state, task.reason_code) for task in ended] == [
            ("interrupted", "restored"),
            ("interrupted", "lost"),
            ("completed", ""),
        ]
        assert (await local.get("queued-in-the-copy")).state == "interrupted"
        assert await local.output("before") == "before"
        assert (await local.run("solo", "return (turn.session_dir / 'note').read_text()")).report == "kept"
    assert sorted(runs.read_text().split()) == [
        "never-sent",
        "not-in-the-copy",
        "queued-in-the-copy",
        "running-in-the-copy",
    ]


async def test_a_restored_founder_asks_for_results_and_takes_the_newer_member_list(cluster, runs, tmp_path):
    a, _ = cluster.mesh(a=NODE, b=NODE)
    async with a.client() as covey:
        await covey.send("py@a", HANG, task_id="gate")
        await covey.send("py@b", counted(runs, "return 'x' * 100_000"), task_id="sent-since", after_any=["gate"])
        await covey.send("py@a", HANG, task_id="other-gate")
        await covey.send("py@b", counted(runs), task_id="never-sent", after_any=["other-gate"])
        await asyncio.to_thread(back_up, Home(a.home), tmp_path / "copy", with_workspaces=False)
        await covey.cancel("gate")
        await covey.wait("sent-since")
        added_since = await covey.add_user("ada")
        await lose_disk_and_restore(a, tmp_path / "copy")

        assert (await covey.wait("sent-since")).outcome == "completed"
        assert await covey.output("sent-since") == "x" * 100_000
        assert (await covey.wait("never-sent")).state == "interrupted"
        async with a.client(added_since) as ada:
            assert (await ada.run("py@b", "return turn.user")).report == "ada"
    assert runs.read_text().split() == ["sent-since"]


async def test_a_cluster_forms_in_any_order_and_takes_back_nodes_that_are_reborn_empty(cluster, runs):
    founder_address = free_address()
    settings = NODE | {
        "cluster": {"founder": "a", "founder_address": founder_address},
        "env": {"COVEY_CLUSTER_SECRET": "0123456789abcdef" * 2},
    }
    b, stranger = cluster.start(b=settings, c=settings | {"env": {"COVEY_CLUSTER_SECRET": "f" * 32}})
    a = cluster.node("a", **settings, listen={"mesh": founder_address})

    async def reborn(node):
        node.kill()
        for file in node.home.glob("covey.db*"):
            file.unlink()
        await node.restart()

    async with a.client() as covey:
        await until_linked(covey, "b")
        ada = await covey.add_user("ada", node="b")
        await covey.send("py@b", counted(runs, f"await turn.write('begun')\n{HANG}"), task_id="cut")
        await until_task(covey, "cut", lambda task: task.report)
        await reborn(b)
        assert (await covey.wait("cut")).state == "interrupted"

        await reborn(a)
        assert [user.name for user in await until(covey, covey.users)] == ["ada"]
        await until_linked(covey, "b")
        async with a.client(ada) as client:
            assert (await client.run("py@a", "return turn.user")).origin == "b"
        assert [peer.name for peer in await covey.peers()] == ["b"]
    assert runs.read_text().split() == ["cut"] and "Waiting to join a" in stranger.log()


def test_what_cannot_be_restored_is_refused_and_changes_nothing(cluster, tmp_path):
    node = cluster.node()
    home, copy = Home(node.home), tmp_path / "copy"
    back_up(home, copy, with_workspaces=False)
    assert copy.stat().st_mode & 0o077 == 0
    with pytest.raises(errors.AlreadyExists):
        back_up(home, copy, with_workspaces=False)
    with pytest.raises(errors.WrongState, match="already running"):
        restore(home, copy, replace=True)
    node.kill()
    with pytest.raises(errors.AlreadyExists):
        restore(home, copy, replace=False)

    (junk := tmp_path / "junk.db").write_text("not a database" * 100)
    shutil.copy(copy / "covey.db", newer := tmp_path / "newer.db")
    sqlite3.connect(newer).executescript(f"PRAGMA user_version = {FORMAT_VERSION + 1}").connection.close()
    before = {file: file.read_bytes() for file in (newer, home.database_file)}
    with pytest.raises(errors.InvalidArgument, match="not a whole Covey database"):
        restore(home, junk, replace=True)
    with pytest.raises(errors.WrongState, match="newer Covey"):
        restore(home, newer, replace=True)
    assert before == {file: file.read_bytes() for file in before}

    aside = restore(home, copy / "covey.db", replace=True)
    assert (aside / "covey.db").read_bytes() == before[home.database_file]
    node.start()
