"""What comes back is the worker's work: all of it, and nothing else."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from covey.errors import InvalidArgument, WrongState
from tests.worktrees.repos import SANDBOXED_SH, Repo

pytestmark = pytest.mark.system

COMMIT = "git add -A && git commit -qm mine"
LARGE = "head -c 1500000 /dev/urandom >"
# Leaves `other` and the task's branch with changes to one line, and the task's branch checked out.
DIVERGE = """b=$(git branch --show-current); git checkout -qb other; echo theirs > a.txt; git commit -qam theirs
             git checkout -q $b; echo ours > a.txt; git commit -qam ours"""
SETUP = """ln -s /usr/share node_modules; mkdir -p made/__pycache__; touch made/by-setup made/__pycache__/x.pyc
           test ! -e lock || sed -i 1s/.*/setup/ lock; rm -f doomed
           test -d app || exit 0
           echo hunter2 > app/.env; ln -s /usr app/data; echo hunter2 >> app/conf; echo 1 > uv.lock"""
# Commits a secret, sends a child from there, and merges the child's branch on its second turn.
PARENT = """
if [ $COVEY_TURN = 1 ]; then
  echo hunter2 > x.key; echo p > p; git add -A; git commit -qm parent
  covey task send sh@a --worktree --required 'echo c > c; echo hunter2 > y.key; touch .env' >&2
else
  git merge -q --no-edit $(sed -n 's/.*Branch: \\([^ ]*\\) at.*/\\1/p')
fi"""


@pytest.fixture(scope="module")
def nodes(shared_cluster):
    """The origin has the lower limit. Whoever runs `b` signs commits, has a name, and ignores other files."""
    home = shared_cluster.folder / "operator"
    home.mkdir()
    (home / "ignore").write_text("*.txt\n")
    (home / ".gitconfig").write_text(
        f"[commit]\ngpgsign=true\n[tag]\ngpgsign=true\n[author]\nname=operator\n[core]\nexcludesFile={home}/ignore\n"
    )
    sh = SANDBOXED_SH | {"readable": [str(home)]}
    workers = {"sh": sh, "prepared": sh | {"setup": SETUP}, "parent": sh | {"command": ["sh", "-c", PARENT]}}
    return shared_cluster.mesh(
        a={"workers": workers, "worktrees": {"max_bundle_mib": 1}}, b={"workers": workers, "env": {"HOME": str(home)}}
    )


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    """The folder of the user's global git settings."""
    (folder := tmp_path / "settings/git").mkdir(parents=True)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "config"))
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "EMAIL"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        yield client
        # Each list looks into every checkout.
        for checkout in (await client.worktrees.list()).checkouts:
            await client.worktrees.prune(checkout, discard=True)


async def run(client, repo, script, worker="sh@b"):
    task = await client.run(worker, script, **repo.worktree)
    assert task.outcome == "completed", task
    return task


async def follow(client, task, script):
    more = await client.wait((await client.follow_up(task.task_id, script)).task_id)
    assert more.outcome == "completed", more
    return more


def changed(repo, task):
    return set(repo.git("diff", "--name-only", "-z", task.worktree.base, task.worktree.branch).split("\0")) - {""}


def ever(repo, task):
    """Every path that any commit of the branch touches."""
    span = f"{task.worktree.base}..{task.worktree.branch}"
    return set(repo.git("log", "-m", "--format=", "--name-only", span).split())


def said(task):
    return "\n".join(task.notices)


async def checkout_of(client, task):
    return next(c for c in (await client.worktrees.list()).checkouts if c.task_id == task.task_id)


async def prune(client, task):
    checkout = await checkout_of(client, task)
    await client.worktrees.prune(checkout)
    assert not list(Path(checkout.path).parent.glob(f"{checkout.name}*"))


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


@pytest.mark.parametrize("then", ["true", COMMIT, "git add -Af; git commit -qm mine"])
async def test_what_setup_left_is_not_work_and_hinders_no_prune(client, repo, then):
    repo.commit({".gitignore": "node_modules/\n", "lock": "1\n2\n3\n4\n5\n", "doomed": "x"})
    task = await run(client, repo, f"test -L node_modules && touch made/by-worker; {then}", "prepared@b")
    assert (ever(repo, task), list(task.notices)) == ({"made/by-worker"}, [])
    more = await follow(client, task, f"echo 6 >> lock; {then}")
    assert repo.read(more, "lock") == "1\n2\n3\n4\n5\n6"
    repo.git("merge", "-q", more.worktree.branch)
    await prune(client, more)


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


@pytest.mark.parametrize("then", ["true", COMMIT])
async def test_installed_packages_that_no_rule_ignores_stay_off_the_branch_and_hinder_no_prune(client, repo, then):
    script = """mkdir -p env/bin node_modules/x fixture/node_modules; touch env/pyvenv.cfg env/bin/activate
                touch node_modules/.package-lock.json node_modules/x/i.js fixture/node_modules/a.js"""
    task = await run(client, repo, f"{script}; {then}")
    assert ever(repo, task) == {"fixture/node_modules/a.js"} and "packages in 'env', 'node_modules'" in said(task)
    repo.git("merge", "-q", task.worktree.branch)
    await prune(client, task)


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


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo x > a.txt; git stash -q", "a stash"),
        (f"git checkout -qb side; touch x; {COMMIT}; git checkout -q -", "commits at 'side'"),
        (f"git checkout -q --detach; touch x; {COMMIT}; git checkout -q -", "commits at '"),
        (f"touch x; {COMMIT}; git checkout -qb anew HEAD~; touch y; {COMMIT}", "left its own commits behind"),
        ("git tag -m release v1", "the tags 'v1'"),
        ("git init -q app; touch app/x", "'app' is a repository of its own"),
        (
            f"git init -q app; cp .git/config app/.git; git -C app commit -qm x --allow-empty; {COMMIT}",
            "'app' is",
        ),
        ("git init -q src", "the history in 'src/.git'"),
        ("mkdir out; git init -q out/clone", "'out/clone/.git'"),
        ("mkdir out; touch out/results.csv", "'out/results.csv'"),
        ("mkdir -p build/scripts; touch build/scripts/Dockerfile", "'build/scripts/Dockerfile'"),
        ("mkdir src/venv; touch src/venv/page.j2", "'src/venv/page.j2'"),
        ("mkdir dist; touch dist/notes.md", "'dist/notes.md'"),
        ("echo x > a.txt; git stash -q; echo y > a.txt; git commit -qam y; git stash pop", "conflicts in 'a.txt'"),
        ("touch x; chmod 0 x", "cannot read or store 'x'"),
        ("mkdir x; touch x/y; chmod 0 x", "cannot read or store 'x'"),
        (f"{LARGE} dump", "'dump'"),
        ("git commit -qm mine --allow-empty; echo junk > .git/HEAD", "made anew"),
    ],
)
async def test_what_only_the_checkout_has_is_named_and_outlives_a_plain_prune(client, repo, script, named):
    repo.commit({".gitignore": "out/\ndist/\nbuild/\nvenv/\n", "src/main.py": ""})
    task = await run(client, repo, f"{script}; touch b")
    assert named in said(task) and "b" in changed(repo, task) and "app" not in ever(repo, task)
    repo.git("merge", "-q", task.worktree.branch)
    with pytest.raises(WrongState, match="not on its branch: "):
        await prune(client, task)


@pytest.mark.parametrize("then", ["true", f"git -C sub commit -qam inner; {COMMIT}"])
async def test_work_inside_a_submodule_is_named_and_the_branch_keeps_a_commit_that_exists(client, repo, tmp_path, then):
    inner = Repo(tmp_path / "inner")
    inner.commit({"a.txt": "two\n"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner.path), "sub")
    repo.commit({})
    task = await run(client, repo, f"echo x > sub/a.txt; touch b; {then}")
    assert ever(repo, task) == {"b"} and "'sub" in task.worktree.omitted
    repo.git("merge", "-q", task.worktree.branch)
    with pytest.raises(WrongState, match="'sub"):
        await prune(client, task)
    moved = await run(client, repo, "git -C sub checkout -q HEAD~")
    assert (changed(repo, moved), list(moved.notices)) == ({"sub"}, [])
    repo.git("merge", "-q", moved.worktree.branch)
    await prune(client, moved)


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


@pytest.mark.parametrize("how", ["squash", "squash, then more", "rebase", "a part"])
async def test_prune_knows_work_that_was_squashed_or_rebased(client, repo, how):
    lines = [f"{n}\n" for n in range(9)]
    repo.commit({"a.txt": "".join(lines), ".gitignore": "__pycache__\ndist\n"})
    script = f"""echo end >> a.txt; {COMMIT}; echo more >> a.txt; printf '\\0' > binary
                 mkdir __pycache__ dist; touch __pycache__/a.pyc dist/a.js"""
    task = await run(client, repo, script)
    repo.commit({"a.txt": "".join(["first\n", *lines])})
    with pytest.raises(WrongState, match="unmerged"):
        await prune(client, task)
    if how.startswith("squash"):
        repo.git("merge", "-q", "--squash", task.worktree.branch)
        repo.commit({})
    else:
        repo.git("cherry-pick", f"{task.worktree.base}..{task.worktree.branch}{'~' * (how == 'a part')}")
    if how == "squash, then more":
        repo.commit({"a.txt": "all new\n"})
    if how == "a part":
        with pytest.raises(WrongState, match="unmerged"):
            await prune(client, task)
    else:
        await prune(client, task)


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
