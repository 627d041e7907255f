"""Git as users have it: with their settings, their file names and their old histories."""

import io
import subprocess

import pytest

from covey.errors import InvalidArgument
from covey.git import Repository
from covey.limits import MIB
from covey.v1.coding_pb2 import Base
from covey_node.home import Home
from covey_node.worktrees.settings import WorktreeSettings
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.touched import Touched


async def store_with(commit, source, tmp_path):
    store = await Stores(Home(tmp_path / "home"), WorktreeSettings).open("ann", Base(commit=commit))
    await Repository(source).write_bundle(commit, [], bundle := io.BytesIO(), MIB)
    await store.take(bundle, commit)
    return store


async def test_a_checkout_ignores_the_attributes_and_settings_of_whoever_runs_the_node(repo, tmp_path, monkeypatch):
    head = repo.git("rev-parse", "HEAD")
    (tmp_path / "git").mkdir()
    (tmp_path / "git/attributes").write_text("* text eol=crlf\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'core.autocrlf=true'")
    await (await store_with(head, repo.path, tmp_path)).check_out(head, tmp_path / "out", "work", "w")
    assert (tmp_path / "out/a.txt").read_bytes() == b"one\n"


async def test_a_file_named_head_is_not_taken_for_the_revision(repo):
    head, touched = repo.commit({"HEAD": "a file"}), Touched(repo.path, None)
    assert await touched.commit_all("main", "nothing new") == (head, "")
    assert await touched.holds_only(head)


async def test_a_capture_starts_no_maintenance(repo):
    for name, value in {"user.name": "w", "user.email": "w", "maintenance.loose-objects.enabled": "true"}.items():
        repo.git("config", name, value)
    repo.git("config", "maintenance.loose-objects.auto", "1")
    repo.write({"b.txt": "two"})
    await Touched(repo.path, None).commit_all("main", "work")
    assert not list(repo.path.glob(".git/objects/pack/*"))


@pytest.mark.parametrize(
    ("mode", "authors"),
    [("100664", ["A <a> 1"]), ("100644", ["A <a> 1", "B <b> 1"]), ("100644", [f"A <a> {2**64}"])],
    ids=["group-writable", "two authors", "endless date"],
)
async def test_a_history_with_an_old_blemish_travels(repo, tmp_path, mode, authors):
    def literal(kind, data):
        command = ["git", "-C", repo.path, "hash-object", "-w", "--literally", "--stdin", "-t", kind]
        return subprocess.check_output(command, input=data).decode().strip()

    tree = literal("tree", f"{mode} a\0".encode() + bytes.fromhex(repo.git("rev-parse", "HEAD:a.txt")))
    lines = [f"tree {tree}", *(f"author {author} +0000" for author in authors), "committer C <c> 1 +0000", "", "old"]
    commit = literal("commit", "\n".join(lines).encode())
    assert await (await store_with(commit, repo.path, tmp_path)).holds(commit)


async def test_a_partial_clone_is_refused_by_name(repo, tmp_path):
    head = repo.commit({"a.txt": "two"})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", "--no-checkout", repo.path.as_uri(), tmp_path / "partial")
    with pytest.raises(InvalidArgument, match="partial clone"):
        await store_with(head, tmp_path / "partial", tmp_path)


async def test_a_new_file_counts_as_a_change_though_the_users_status_hides_it(repo):
    repo.git("config", "status.showUntrackedFiles", "no")
    repo.write({"new.txt": ""})
    assert await Repository(repo.path).has_changes()
