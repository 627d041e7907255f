"""A prune removes a checkout only if the user has all of its work, and is not hindered by what is no work."""

import pytest

from covey.errors import WrongState
from tests.worktrees.checkouts.kit import COMMIT, LARGE, changed, ever, follow, prune, run, said
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system


@pytest.mark.parametrize("then", ["true", COMMIT, "git add -Af; git commit -qm mine"])
async def test_what_setup_left_is_not_work_and_hinders_no_prune(client, repo, then):
    repo.commit({".gitignore": "node_modules/\n", "lock": "1\n2\n3\n4\n5\n", "doomed": "x"})
    task = await run(client, repo, f"test -L node_modules && touch made/by-worker; {then}", "prepared@b")
    assert (ever(repo, task), list(task.notices)) == ({"made/by-worker"}, [])
    more = await follow(client, task, f"echo 6 >> lock; {then}")
    assert repo.read(more, "lock") == "1\n2\n3\n4\n5\n6"
    repo.git("merge", "-q", more.worktree.branch)
    await prune(client, more)


@pytest.mark.parametrize("then", ["true", COMMIT])
async def test_installed_packages_that_no_rule_ignores_stay_off_the_branch_and_hinder_no_prune(client, repo, then):
    script = """mkdir -p env/bin node_modules/x fixture/node_modules; touch env/pyvenv.cfg env/bin/activate
                touch node_modules/.package-lock.json node_modules/x/i.js fixture/node_modules/a.js"""
    task = await run(client, repo, f"{script}; {then}")
    assert ever(repo, task) == {"fixture/node_modules/a.js"} and "packages in 'env', 'node_modules'" in said(task)
    repo.git("merge", "-q", task.worktree.branch)
    await prune(client, task)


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
