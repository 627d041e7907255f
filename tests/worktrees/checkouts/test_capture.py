"""What comes back is the worker's work: all of it, and nothing else."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from covey.errors import InvalidArgument, WrongState
from tests.worktrees.checkouts.kit import COMMIT, LARGE, changed, checkout_of, ever, follow, prune, run, said

pytestmark = pytest.mark.system

# Leaves `other` and the task's branch with changes to one line, and the task's branch checked out.
DIVERGE = """b=$(git branch --show-current); git checkout -qb other; echo theirs > a.txt; git commit -qam theirs
             git checkout -q $b; echo ours > a.txt; git commit -qam ours"""


@pytest.mark.parametrize("then", ["true", COMMIT, f": > .git/info/exclude; {COMMIT}"])
async def test_what_the_users_own_rules_ignore_stays_off_the_branch(client, repo, settings, then):
    (settings / "ignore").write_bytes(b"\xef\xbb\xbf.env\r\n*.local\r\n")
    repo.write({".git/info/exclude": "# mine\n/private/\n!wanted.local"})
    script = f"mkdir private; touch .env a.local wanted.local private/notes.md b.txt; {then}"
    task = await run(client, repo, script)
    assert ever(repo, task) == {"wanted.local", "b.txt"}
    assert "'.env'" in said(task) and "'private/notes.md'" in said(task) and not task.worktree.omitted


async def test_a_named_users_habits_hold_in_a_follow_up_and_a_repeat_is_the_same_task(nodes, client, repo, tmp_path):
    (tmp_path / "my ignore").write_text(".env\n*.gen\n")
    repo.git("config", "core.excludesFile", str(tmp_path / "my ignore"))
    async with nodes[0].client(await client.add_user("ada")) as ada:
        task = await ada.run("sh@b", "touch x", task_id="habits", **repo.worktree)
        repo.git("config", "user.name", "Changed")
        assert (await ada.run("sh@b", "touch x", task_id="habits", **repo.worktree)).worktree == task.worktree
        more = await follow(ada, task, f"touch .env a.gen b.gen; git add -f .env a.gen; {COMMIT}")
        assert ever(repo, await ada.worktrees.fetch(more.task_id, repo.path)) == {"x", "a.gen"}


async def test_ignore_rules_past_the_limit_are_refused(client, repo):
    repo.write({".git/info/exclude": "pattern\n" * 40_000})
    with pytest.raises(InvalidArgument, match="256 KiB"):
        await client.send("sh@a", "true", **repo.worktree)


async def test_ignored_source_is_named_and_litter_is_not(client, repo):
    repo.commit({".gitignore": "lib/\n*build/\ndist/\nnode_modules/\n*.log\n", "src/main.py": ""})
    script = """mkdir -p src/lib src/build build/lib src/_build dist node_modules/x src/__pycache__
                touch src/lib/util.ts src/build/plan.py build/lib/main.py dist/app.js node_modules/x/i.js run.log
                touch src/_build/i.html src/__pycache__/main.pyc
                echo scratch.py >> .git/info/exclude; touch scratch.py"""
    task = await run(client, repo, script)
    named = "'scratch.py', 'src/build/plan.py', 'src/lib/util.ts'"
    assert (list(task.notices), changed(repo, task)) == ([f"not on the branch: {named}, which git ignores"], set())
    assert changed(repo, await follow(client, task, "git add -f src/lib")) == {"src/lib/util.ts"}


@pytest.fixture
def encrypted(repo):
    if not shutil.which("git-crypt"):
        pytest.skip("needs git-crypt")
    repo.git("crypt", "init")
    repo.commit({".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "old.key": "secret\n"})
    return repo


def has_secret(repo):
    listing = ["git", "-C", repo.path, "cat-file", "--batch", "--batch-all-objects"]
    return b"hunter2" in subprocess.check_output(listing)


@pytest.mark.parametrize(
    "script",
    [
        "echo hunter2 > old.key; echo hunter2 > new.key",
        f"echo hunter2 > new.key; {COMMIT}; git rm -q new.key",
        f"rm .gitattributes; {COMMIT}; echo hunter2 > old.key",
        "echo 'old.key -filter' >> .gitattributes; echo hunter2 > old.key",
        "echo 'token filter=git-crypt' >> .gitattributes; echo hunter2 > token",
        f"git switch -qc side; echo hunter2 > new.key; {COMMIT}; git checkout -q -; git merge --no-ff --no-edit side",
    ],
)
async def test_what_the_user_encrypts_never_reaches_them_as_plain_text(client, encrypted, script):
    task = await run(client, encrypted, f"echo b > b; {script}")
    assert "your git encrypts" in task.worktree.omitted and encrypted.read(task, "b") == "b"
    assert not has_secret(encrypted)
    assert "-filter" not in encrypted.read(task, ".gitattributes") and "old.key" not in changed(encrypted, task)


async def test_an_encrypted_file_can_be_moved_and_a_refusal_ends_when_the_change_is_undone(client, encrypted):
    task = await run(client, encrypted, "mv old.key moved.key; echo hunter2 > new.key")
    with pytest.raises(WrongState, match=r"new\.key"):
        await prune(client, task)
    more = await follow(client, task, "rm new.key")
    encrypted.git("merge", "-q", more.worktree.branch)
    assert (more.worktree.omitted, (encrypted.path / "moved.key").read_text()) == ("", "secret\n")


async def test_an_encrypted_file_is_not_moved_to_where_it_would_stay_encrypted(client, encrypted):
    task = await run(client, encrypted, "mv old.key old.text")
    assert changed(encrypted, task) == set() and "'old.text'" in task.worktree.omitted


async def test_a_child_gets_its_parents_habits_and_none_of_its_plain_text(client, encrypted, settings):
    (settings / "ignore").write_text(".env\n")
    task = await run(client, encrypted, "", "parent@b")
    (child,) = (
        c.task_id
        for c in (await client.worktrees.list()).checkouts
        if c.base.path == str(encrypted.path) and c.node == "a"
    )
    assert ever(encrypted, await client.worktrees.fetch(child, encrypted.path)) == {"c"}
    assert (ever(encrypted, task), has_secret(encrypted)) == ({"p", "c"}, False)


async def test_a_filter_is_taken_to_encrypt_if_the_user_has_a_way_back_from_it(client, repo):
    repo.write({".git/info/attributes": "*.hid filter=mine\n*.ipynb filter=strip\n"})
    for name, command in {
        "mine.clean": "rev",
        "mine.smudge": "rev",
        "strip.clean": "sort",
        "strip.smudge": "cat",
    }.items():
        repo.git("config", f"filter.{name}", command)
    task = await run(client, repo, "echo hunter2 > a.hid; echo x > a.ipynb")
    assert changed(repo, task) == {"a.ipynb"} and "'a.hid'" in task.worktree.omitted


async def test_what_setup_wrote_is_no_work_under_another_name_either(client, repo):
    repo.commit({"app/conf": "plain\n", "app/main.py": "x\n"})
    repo.write({".git/info/exclude": "app/.env\n"})
    task = await run(client, repo, "mv app service; echo 2 > uv.lock; echo 1 > one", "prepared@b")
    assert changed(repo, task) == {"service/conf", "service/main.py", "one"} and not has_secret(repo)
    assert "'service/.env'" in said(task) and "'uv.lock'" in said(task)


async def test_a_change_that_cannot_be_told_from_that_of_setup_makes_the_branch_incomplete(client, repo):
    repo.commit({"app/conf": "plain\n"})
    task = await run(client, repo, "echo more >> app/conf", "prepared@b")
    assert "'app/conf' cannot be told" in task.worktree.omitted and not has_secret(repo)


async def test_nothing_comes_back_whose_merge_would_overwrite_what_the_user_ignores(client, repo):
    repo.commit({".gitignore": ".env\n", "app/.gitignore": "data/\n"})
    repo.write({".env": "mine", "app/data/db": "mine"})
    script = "ln -s /usr node_modules; ln -s a.txt link; ln -s /usr app/data; echo > .gitignore; echo theirs > .env"
    task = await run(client, repo, script)
    assert ever(repo, task) == {"link", ".gitignore"} and "the link 'app/data', 'node_modules'" in said(task)
    repo.git("merge", "-q", task.worktree.branch)
    assert [(repo.path / name).read_text() for name in (".env", "app/data/db")] == ["mine", "mine"]


@pytest.mark.parametrize(
    "script", ["echo x > a.txt; git stash -q", f"git switch -qc x; touch x; {COMMIT}; git switch -q -"]
)
async def test_an_empty_branch_is_incomplete_if_the_work_lies_elsewhere(client, repo, script):
    assert (await run(client, repo, script)).worktree.omitted in ("a stash", "commits at 'x'")


async def test_paths_of_any_name_and_kind_are_captured(client, repo):
    repo.commit({"folder/file": "x", "file": "x"})
    script = r"""touch "$(printf 'two\nlines')" ':(odd)*'; rm -r folder file; ln -s a.txt folder; mkdir file
                 touch file/x; chmod +x a.txt"""
    names = {"two\nlines", ":(odd)*", "folder", "folder/file", "file", "file/x", "a.txt"}
    assert changed(repo, await run(client, repo, script)) == names


async def test_a_file_older_than_its_lfs_attribute_is_not_the_workers_change(client, repo):
    repo.commit({"old.bin": "whole"})
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.write({"new.bin": "in LFS"})
    repo.git("add", ".gitattributes", "new.bin")
    repo.git("commit", "-qm", "attributes")
    task = await run(client, repo, f"touch *.bin; {LARGE} large.bin; touch b; {COMMIT}")
    assert ever(repo, task) == {"b"} and "'large.bin', too large" in said(task)


async def test_old_line_endings_under_a_newer_attribute_are_not_the_workers_change(client, repo):
    repo.commit({"old [1].txt": "a\r\nb\r\n", "mixed.bat": "a\r\nb\n", "edited.txt": "a\r\n"})
    repo.write({".gitattributes": "*.txt text\n*.bat eol=crlf\n"})
    repo.git("add", ".gitattributes")
    repo.git("commit", "-qm", "attributes")
    script = rf"touch *; git status --porcelain; printf 'b\r\n' >> edited.txt; printf 'n\r\n' > new.txt; {COMMIT}"
    task = await run(client, repo, script)
    assert (task.report, task.worktree.diffstat) == ("", "2 files changed, 2 insertions(+)")
    assert repo.git("cat-file", "-s", f"{task.worktree.branch}:new.txt") == "2"
    assert "old [1].txt" in changed(repo, await follow(client, task, "git add --renormalize ."))


@pytest.mark.parametrize("then", ["true", "git add -A", COMMIT, f"{COMMIT}; rm dump"])
async def test_a_file_past_the_origins_limit_is_left_out_and_wedges_nothing(client, repo, then):
    task = await run(client, repo, f"{LARGE} dump; touch b; {then}")
    assert (ever(repo, task), task.worktree.omitted) == ({"b"}, "") and "'dump', too large" in said(task)
    more = await follow(client, task, "rm -f dump; touch c")
    assert (ever(repo, more), more.worktree.branch, list(more.notices)) == ({"b", "c"}, task.worktree.branch, [])


async def test_files_that_pass_the_limit_only_together_and_over_turns_are_left_out(client, repo):
    task = await run(client, repo, "head -c 600000 /dev/urandom > first")
    more = await follow(client, task, "head -c 300000 /dev/urandom > second; head -c 310000 /dev/urandom > third")
    assert changed(repo, more) == {"first", "second"} and "'third'" in said(more)


async def test_a_large_file_that_is_only_moved_stays_on_the_branch(client, repo):
    repo.commit({"large": random.Random(0).randbytes(1000) * 2000})
    assert repo.git("ls-tree", "--name-only", (await run(client, repo, "mv large moved")).worktree.branch).endswith(
        "moved"
    )


WHOLE = {
    "locks": "for name in index HEAD packed-refs config $(git symbolic-ref HEAD); do touch .git/$name.lock; done",
    "no index": "rm .git/index",
    "damaged index": "echo junk > .git/index",
    "split index": "git update-index --split-index",
    "assume unchanged": "git update-index --assume-unchanged a.txt",
    "skip worktree": "git update-index --skip-worktree a.txt",
    "sparse": "git sparse-checkout set --sparse-index nothing",
    "detached": "git checkout -q --detach; git commit -qm mine --allow-empty",
    "another branch": "git checkout -qb feature; git commit -qm mine --allow-empty",
    "branch deleted": "b=$(git branch --show-current); git checkout -q --detach; git branch -qD $b",
    "unborn": "git checkout -q --orphan new",
    "settings": "git config filter.f.clean true; git config core.fileMode false; git config --remove-section user;"
    "git config status.showUntrackedFiles no; git config core.autocrlf true; echo 'b filter=f' > .git/info/attributes",
    "a file named HEAD": "touch HEAD; git add HEAD; git commit -qm mine; rm HEAD",
}
REBUILT = {
    "no .git": "rm -rf .git",
    "a new .git": "rm -rf .git; git init -q",
    "damaged HEAD": "echo junk > .git/HEAD",
    "damaged settings": "echo '[junk' > .git/config",
    "lost objects": "touch c; git add c; git commit -qm mine; rm c; rm -rf .git/objects/??",
}


@pytest.mark.parametrize("state", WHOLE | REBUILT)
async def test_the_work_is_captured_whole_however_git_was_left(client, repo, state):
    repo.write({".gitignore": "kept\n", "kept": "tracked, and ignored", "far/file": "x"})
    repo.git("add", "-f", "kept")
    repo.commit({})
    task = await run(client, repo, f"{(WHOLE | REBUILT)[state]}; echo two > a.txt; echo b > b", "sh@a")
    assert (changed(repo, task), repo.read(task, "b"), task.worktree.omitted) == ({"a.txt", "b"}, "b", "")
    assert "made anew" in said(task) if state in REBUILT else not task.notices
    more = await follow(client, task, "set -e; touch c; git add c; git commit -qm more")
    assert (changed(repo, more), more.worktree.branch) == ({"a.txt", "b", "c"}, task.worktree.branch)


@pytest.mark.parametrize(
    ("leave", "name", "finish"),
    [
        ("git merge other", "merge", "git commit -qam merged"),
        ("git cherry-pick other", "cherry-pick", "true"),
        ("git rebase other", "rebase", "git add -A; GIT_EDITOR=true git rebase --continue"),
        ("git format-patch -1 --stdout other | git am -3", "`git am`", "git add -A; git am --continue"),
    ],
)
async def test_an_open_conflict_is_named_and_a_follow_up_finishes_it(client, repo, leave, name, finish):
    task = await run(client, repo, f"{DIVERGE}; {leave}; echo b > b")
    assert f"middle of a {name}" in task.worktree.omitted and "conflicts in 'a.txt'" in task.worktree.omitted
    assert (repo.read(task, "a.txt"), repo.read(task, "b")) == ("ours", "b")
    still = await follow(client, task, "echo c > c")
    assert (changed(repo, still), still.worktree.branch) == ({"a.txt", "b", "c"}, task.worktree.branch)
    more = await follow(client, still, f"set -e; echo both > a.txt; {finish}")
    assert (more.worktree.omitted, repo.read(more, "a.txt"), changed(repo, more)) == ("", "both", {"a.txt", "b", "c"})
    assert name == "rebase" or more.worktree.branch == task.worktree.branch
    assert (
        await follow(client, more, "git status --porcelain; ls .git | grep -E '^(MERGE|CHERRY.*)_HEAD'; :")
    ).report == ""


@pytest.mark.parametrize("look", ["git checkout -q HEAD~2", "git bisect start HEAD HEAD~3 >&2"])
async def test_a_look_at_an_older_commit_undoes_nothing(client, repo, look):
    for text in ("two", "three"):
        repo.commit({"a.txt": text})
    task = await run(client, repo, f"echo four > a.txt; touch b; {COMMIT}; {look}; echo old > a.txt; touch c")
    assert (changed(repo, task), repo.read(task, "a.txt")) == ({"a.txt", "b", "c"}, "four")
    assert "'a.txt' were made to another version" in task.worktree.omitted


async def test_a_follow_up_goes_on_from_what_the_user_did_in_the_checkout(client, repo):
    task = await run(client, repo, "touch b")
    folder = Path((await checkout_of(client, task)).path)
    shutil.rmtree(folder / ".git")
    (folder / "theirs").touch()
    more = await follow(client, task, f"set -e; touch c; {COMMIT}")
    (folder / ".git/index.lock").touch()
    # A checkout of the first release has nothing beside it.
    shutil.rmtree(f"{folder}.covey")
    assert changed(repo, await follow(client, more, f"set -e; touch d; {COMMIT}")) == {"b", "theirs", "c", "d"}


async def test_every_commit_is_the_users_and_names_the_worker(client, repo):
    name = 'Zoë "Z" O\\Neil; #1\n[core]\nbare = true'
    for setting, value in {"user.name": name, "user.email": "zoe@example.com", "commit.gpgSign": "true"}.items():
        repo.git("config", setting, value)
    script = """set -e; git checkout -qb side; touch a.md; git add -A; git commit -qnm 'fix: own'; git rev-parse HEAD
                git checkout -q -; git merge -q --no-ff --no-edit side; git tag -m t t; git tag -d t >&2
                git config core.hooksPath .husky; touch b; git add b
                GIT_AUTHOR_NAME=Bot GIT_COMMITTER_NAME=Bot git commit -qsm husky; touch c"""
    task = await run(client, repo, script)
    shape = "--format=%an <%ae>|%cn <%ce>|%(trailers:key=Covey-Worker,valueonly,separator=%x2C)"
    user = f"{name.replace(chr(10), '')} <zoe@example.com>"
    assert repo.git("log", shape, f"main..{task.worktree.branch}").split("\n") == [f"{user}|{user}|sh@b"] * 4
    assert task.report.strip() in repo.git("rev-list", task.worktree.branch) and not task.notices


def test_the_command_names_the_worker_for_a_user_without_a_name_and_says_what_it_left_out(nodes, repo, settings):
    (settings / "ignore").write_text(".env\n")
    env = {name: os.environ[name] for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")}
    sent = nodes[0].covey(
        "--json", "task", "send", "sh@b", "--worktree", "--wait", "touch x .env", cwd=repo.path, env=env
    )
    task = json.loads(sent.stdout)
    assert task["notices"] == ["not on the branch: '.env', which git ignores"]
    assert repo.git("log", "-1", "--format=%an <%ae>", task["worktree"]["branch"]) == "sh@b <sh@b>"
