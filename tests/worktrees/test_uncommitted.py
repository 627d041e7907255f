"""The commit that carries a caller's uncommitted changes."""

import shutil

import pytest

from covey import outlines, starts
from covey.errors import CoveyError
from tests.worktrees.repos import Repo


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


async def contents(repo, *names):
    async with starts.with_changes(repo.path) as start:
        return [await start.source.ask("cat-file", "blob", f"{start.commit}:{name}") for name in names]


@pytest.mark.parametrize("split_index", ["false", "true"])
async def test_it_has_every_kind_of_change_and_the_repository_is_untouched(repo, split_index):
    repo.git("config", "core.splitIndex", split_index)
    head = repo.commit({"gone": "x", "sub/kept": "kept", ".gitignore": "*.log\n"})
    repo.write({"staged": "first", "forced.log": "forced"})
    repo.git("add", "-f", "staged", "forced.log")
    repo.write({"staged": "second", "a.txt": "changed", "new one": "new", "ignored.log": "secret"})
    (repo.path / "gone").unlink()
    before = files_in(repo.path)

    names = ("staged", "forced.log", "a.txt", "new one", "ignored.log", "gone")
    assert await contents(repo, *names) == ["second", "forced", "changed", "new", None, None]
    async with starts.with_changes(repo.path) as first, starts.with_changes(repo.path / "sub") as again:
        assert (first.commit, await first.source.commit_of(f"{first.commit}^")) == (again.commit, head)
    assert files_in(repo.path) == before


async def test_with_no_changes_it_is_head(repo):
    async with starts.with_changes(repo.path) as start:
        assert start.commit == repo.git("rev-parse", "HEAD")


async def test_what_is_to_be_encrypted_never_goes_as_plain_text(repo):
    repo.write({".gitattributes": "key filter=crypt\n", "key": "secret"})
    with pytest.raises(CoveyError, match="'key' is to pass through the filter crypt"):
        await contents(repo)
    repo.git("config", "filter.crypt.clean", "false")
    with pytest.raises(CoveyError, match=r"cannot be sent.*crypt"):
        await contents(repo)
    repo.git("config", "filter.crypt.clean", "tr a-z n-za-m")
    assert await contents(repo, "key") == ["frperg"]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_a_new_lfs_file_goes_with_its_content(repo):
    repo.git("lfs", "install", "--local")
    repo.commit({".gitattributes": "*.bin filter=lfs\n", "old.bin": "old"})
    repo.write({"new.bin": "new"})
    before = files_in(repo.path)
    async with starts.with_changes(repo.path) as start:
        survey = await outlines.survey_of(repo.path, start=start)
        assert sorted(file.read_text() for file in survey.large_files.values()) == ["new", "old"]
    assert files_in(repo.path) == before


async def test_a_submodule_goes_at_its_new_commit_and_other_work_in_it_is_refused(repo):
    inner = Repo(repo.path / "lib")
    with pytest.raises(CoveyError, match="'lib/' is a repository of its own"):
        await contents(repo)
    repo.git("submodule", "add", "./lib", "lib")
    repo.commit({})
    inner.write({"more": ""})
    with pytest.raises(CoveyError, match="the submodule 'lib' has uncommitted changes"):
        await contents(repo)
    commit = inner.commit({})
    async with starts.with_changes(repo.path) as start:
        assert (await outlines.survey_of(repo.path, start=start)).outline.parts[1].commit == commit


async def test_an_open_conflict_is_refused(repo):
    repo.write({"a.txt": "stashed\n"})
    repo.git("stash")
    repo.commit({"a.txt": "committed\n"})
    with pytest.raises(AssertionError):
        repo.git("stash", "pop")
    with pytest.raises(CoveyError, match=r"'a\.txt' has an open conflict"):
        await contents(repo)
