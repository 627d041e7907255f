"""Copies of a home that is in use."""

import shutil
from pathlib import Path

from covey_node import backup
from covey_node.home import Home
from tests.worktrees.repos import Repo


def test_a_commit_made_during_a_backup_leaves_no_ref_without_its_objects(tmp_path, monkeypatch):
    home = Home(tmp_path / "home")
    repo, copy, listing = Repo(home.path / "repositories/one"), shutil.copy2, Path.iterdir
    home.database_file.touch()

    def copy_and_commit(source, target):
        copy(source, target)
        if source.name == "packed-refs":
            repo.commit({"b.txt": "meanwhile"})

    (repo.path / ".git/packed-refs").touch()
    monkeypatch.setattr(backup, "copy_database", shutil.copy)
    monkeypatch.setattr(shutil, "copy2", copy_and_commit)
    # In the order of their names, the commit would come after `objects` and before `refs`.
    monkeypatch.setattr(Path, "iterdir", lambda folder: iter(sorted(listing(folder))))
    backup.back_up(home, tmp_path / "copy", with_workspaces=False)
    repo.path = tmp_path / "copy/repositories/one"
    assert repo.git("show", "main:b.txt") == "meanwhile"
