"""Copies of a home that is in use."""

import shutil

from covey_node import backup
from covey_node.home import Home
from covey_node.trees.walking import Walk
from tests.worktrees.repos import Repo


def test_a_commit_made_during_a_backup_leaves_no_ref_without_its_objects(tmp_path, monkeypatch):
    home = Home(tmp_path / "home")
    repo, is_copied, listing = Repo(home.path / "repositories/one"), backup._is_copied, Walk._list
    home.database_file.touch()

    def commit_meanwhile(home, with_workspaces, entry):
        if entry.name == "packed-refs":
            repo.commit({"b.txt": "meanwhile"})
        return is_copied(home, with_workspaces, entry)

    def by_name(walk, folder):
        return sorted(listing(walk, folder), key=lambda name: (walk._order and walk._order(name), name), reverse=True)

    (repo.path / ".git/packed-refs").touch()
    monkeypatch.setattr(backup, "copy_database", shutil.copy)
    monkeypatch.setattr(backup, "_is_copied", commit_meanwhile)
    # In the order of their names, the commit would come after `objects` and before `refs`.
    monkeypatch.setattr(Walk, "_list", by_name)
    backup.back_up(home, tmp_path / "copy", with_workspaces=False)
    repo.path = tmp_path / "copy/repositories/one"
    assert repo.git("show", "main:b.txt") == "meanwhile"
