"""A home whose database Litestream replicates."""

import sqlite3

from covey_node import backup
from covey_node.cli import machine_checks
from covey_node.cli.findings import Patient
from covey_node.home import Home


def replicated(cluster):
    node = cluster.node()
    node.kill()
    (node.home / ".covey.db-litestream/ltx").mkdir(parents=True)
    return Home(node.home)


def test_litestreams_state_goes_with_the_database_that_it_describes(cluster, tmp_path):
    home = replicated(cluster)
    backup.back_up(home, tmp_path / "copy", with_workspaces=True)
    assert not list((tmp_path / "copy").glob("*litestream"))
    aside = backup.restore(home, tmp_path / "copy/covey.db", replace=True)
    assert list(home.path.rglob("ltx")) == [aside / ".covey.db-litestream/ltx"]


async def test_the_doctor_warns_of_litestream_beside_a_sqlite_with_the_wal_reset_bug(cluster, monkeypatch):
    patient = Patient(None, None, replicated(cluster))

    async def warned(*version):
        monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
        return "litestream" in [finding.check async for finding in machine_checks.storage(patient)]

    for version in [(3, 40, 1), (3, 44, 5), (3, 46, 9), (3, 50, 6), (3, 51, 2)]:
        assert await warned(*version)
    for version in [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]:
        assert not await warned(*version)
    (patient.home.path / ".covey.db-litestream").rename(patient.home.path / "other")
    assert not await warned(3, 40, 1)
