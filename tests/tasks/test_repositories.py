"""Repositories are compared without a process, and with git's own answers."""

import os
import subprocess

import pytest

from covey_node.tasks.repositories import checkout_at
from tests.worktrees.repos import Repo


def without_processes(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_commit_is_found_loose_packed_or_borrowed(tmp_path, monkeypatch, object_format):
    repo = Repo(tmp_path / "own", {f"f{n}": str(n) for n in range(300)}, f"--object-format={object_format}")
    commits = [repo.git("rev-parse", "HEAD")]
    for version in (2, 1) if object_format == "sha1" else (2,):
        commits.append(repo.commit({"packed": str(version)}))
        repo.git("-c", f"pack.indexVersion={version}", "repack", "-d", "-q")
    commits.append(repo.commit({"loose": "x"}))
    repo.git("clone", "-q", "--shared", ".", "../borrower")
    repo.git("clone", "-q", "--shared", "--bare", "../borrower", "../second")
    # These reach nearly every part of an index.
    others = [line.split()[0] for line in repo.git("rev-list", "--objects", "HEAD").splitlines()]
    without_processes(monkeypatch)
    for name in ("own", "borrower", "second"):
        checkout = checkout_at(str(tmp_path / name))
        assert checkout.holds(commits) and checkout.holds(others)
        for commit in commits:
            assert not checkout.holds([commit, commit[:-4] + f"{int(commit[-4:], 16) ^ 1:04x}"])


def test_only_a_remote_with_a_url_makes_a_clone(tmp_path, monkeypatch):
    plain, odd, clone = (Repo(tmp_path / name) for name in ("plain", "odd", "clone"))
    odd.git("config", "remote.origin.pushurl", "elsewhere")
    odd.git("config", "submodule.lib.url", "elsewhere")
    clone.git("config", "remote.up.fetch", "+refs/heads/*:refs/remotes/up/*")
    clone.git("config", "remote.up.url", "elsewhere")
    without_processes(monkeypatch)
    plain, odd, clone = (checkout_at(str(repo.path)) for repo in (plain, odd, clone))
    assert plain.may_be_cloned_with(clone) and not plain.may_be_cloned_with(odd)


def test_pipes_rings_and_damage_in_a_repository_hold_nothing_up(tmp_path):
    repo = Repo(tmp_path / "own")
    head, git_folder = repo.git("rev-parse", "HEAD"), repo.path / ".git"
    (git_folder / "config").unlink()
    for name in ("config", "objects/pack/pipe.idx"):
        os.mkfifo(git_folder / name)
    (git_folder / "objects/pack/damaged.idx").write_bytes(bytes(range(255, -1, -1)) * 8)
    (git_folder / "objects/info/alternates").write_bytes(b".\n../objects\n\0\n")
    checkout = checkout_at(str(repo.path))
    assert checkout.holds([head])
    assert not any(checkout.holds([f"{first:02x}" + "1" * 38]) for first in (0, 64, 255))
    assert not checkout.may_be_cloned_with(checkout)
