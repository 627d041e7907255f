"""Git as users have it: with their settings, their file names and their old histories."""

import io
import subprocess

import pytest

from covey import outlines
from covey.errors import GitFailed, InvalidArgument, NotFound
from covey.git import Repository
from covey.limits import MIB
from covey.v1.coding_pb2 import Base
from covey.v1.outline_pb2 import Lack
from covey_node.home import Home
from covey_node.worktrees import lacks
from covey_node.worktrees.settings import WorktreeSettings
from covey_node.worktrees.stores import Stores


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


async def sent(repo, tmp_path):
    """Takes the repository to a store as a client does."""

    async def supply(survey):
        nonlocal store
        store = await Stores(Home(tmp_path / "home"), WorktreeSettings).open("ann", base := survey.base)
        while lack := await lacks.of(store, base):
            await survey.write(lack, await lacks.haves_for(store, base, lack), file := io.BytesIO(), MIB)
            await lacks.take(store, base, base.outline if lack.outline else "", file)

    store = None
    return (await outlines.send(repo.path, Repository, supply)).base, store


def commit_of_tree(repo, names, *parents):
    blob = bytes.fromhex(repo.git("rev-parse", "HEAD:a.txt"))
    command = ["git", "-C", repo.path, "hash-object", "-w", "--literally", "--stdin", "-t", "tree"]
    tree = subprocess.check_output(command, input=b"".join(f"100644 {name}\0".encode() + blob for name in names))
    return repo.git("commit-tree", "-m", "odd", *(f"-p{parent}" for parent in parents), tree.decode().strip())


@pytest.mark.parametrize("names", [["a", "a"], ["b", "c", "a", "b"], ["a/b"], [".git"], ["git~1"], [".."]])
async def test_a_malformed_tree_travels_in_old_history_but_never_to_a_checkout_or_from_a_worker(repo, tmp_path, names):
    old = commit_of_tree(repo, names)
    repo.git("update-ref", "HEAD", repo.git("commit-tree", "-m", "mended", "-p", old, "HEAD^{tree}"))
    base, store = await sent(repo, tmp_path)
    await store.check_out(base.commit, tmp_path / "out", "work", "w")
    assert await Repository(tmp_path / "out").run("rev-parse", "HEAD~") == old

    revived = repo.git("commit-tree", "-m", "revived", "-p", "HEAD", f"{old}^{{tree}}")
    buried = repo.git("commit-tree", "-m", "on top", "-p", commit_of_tree(repo, [*names, "z"], "HEAD"), "HEAD^{tree}")
    for work in (revived, buried):
        await Repository(repo.path).write_bundle(work, [base.commit], bundle := io.BytesIO(), MIB)
        with pytest.raises(GitFailed):
            await store.take(bundle, work)
    with pytest.raises(GitFailed, match="could harm a checkout"):
        await store.holds(old)


async def test_an_unsorted_tree_is_checked_out(repo, tmp_path):
    repo.git("update-ref", "HEAD", commit_of_tree(repo, ["b", "a"]))
    base, store = await sent(repo, tmp_path)
    await store.check_out(base.commit, tmp_path / "out", "work", "w")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".git", "a", "b"]


@pytest.mark.parametrize("name", [b"refs/../config", b"HEAD", b"refs/tags/a\nb", b"refs/tags/"])
async def test_an_outline_names_nothing_but_refs(repo, tmp_path, name):
    base, store = await sent(repo, tmp_path)
    outline = store.outline(base)
    outline.parts[0].refs.add(name=name, id=base.commit, target=b"refs/heads/main")
    with pytest.raises(InvalidArgument, match="no ref"):
        store.put_outline(base, outline.SerializeToString())


async def test_a_peer_gets_nothing_of_a_store_but_its_tasks_base(repo, tmp_path):
    base, store = await sent(repo, tmp_path)
    other = repo.commit({"later": ""})
    await sent(repo, tmp_path)
    for lack in (Lack(objects=[other]), Lack(large_files=["1" * 64])):
        with pytest.raises(NotFound):
            await lacks.write(store, base, lack, [], io.BytesIO(), MIB)


async def test_a_partial_clone_that_lacks_files_of_its_head_is_refused_by_name(repo, tmp_path):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", "--no-checkout", repo.path.as_uri(), tmp_path / "partial")
    with pytest.raises(InvalidArgument, match="partial clone"):
        await outlines.survey_of(tmp_path / "partial")


@pytest.mark.parametrize("hindrance", ["rebase", "bisect", "lock"])
async def test_a_branch_that_git_is_busy_with_is_left_alone(repo, hindrance):
    first, _, old = repo.git("rev-parse", "HEAD"), repo.commit({"b": ""}), repo.commit({"c": ""})
    new = repo.commit({"d": ""})
    repo.git("checkout", "-qb", "covey/work", old)
    if hindrance == "rebase":
        repo.git("-c", "sequence.editor=sed -i s/pick/edit/", "rebase", "-i", first)
    elif hindrance == "bisect":
        repo.git("bisect", "start", old, first)
    else:
        repo.git("checkout", "-q", "main")
        repo.write({".git/refs/heads/covey/work.lock": ""})
    assert await Repository(repo.path).add_branch("covey/work", new) == f"covey/work-{new[:8]}"
    assert repo.git("rev-parse", "covey/work") == old


async def test_a_new_file_counts_as_a_change_though_the_users_status_hides_it(repo):
    repo.git("config", "status.showUntrackedFiles", "no")
    repo.write({"new.txt": ""})
    assert await Repository(repo.path).has_changes()
