"""What works by hand in a repository gives the same result in a setup, a turn and a check, on any node."""

import json
import os
import random
import subprocess

import pytest

from covey.errors import GitFailed, InvalidArgument
from covey.limits import MIB
from covey.plans import read_plan
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.checks.parts import acceptance
from tests.cluster import python_worker
from tests.worktrees.repos import SANDBOXED_SH, Repo

pytestmark = pytest.mark.system

anywhere = pytest.mark.parametrize("node", ["a", "b"])

# Sends a child on its first turn. On its second it merges the child's branch, and runs `then.sh`.
PARENT = """
if [ $COVEY_TURN = 1 ]; then
  sh -e >&2
else
  git merge -q $(sed -n 's/.*Branch: \\([^ ]*\\) at.*/\\1/p') && sh then.sh
fi"""
FILE_URLS = ("-c", "protocol.file.allow=always")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("bases") / "workspace"


@pytest.fixture(scope="module")
def nodes(shared_cluster, workspace):
    workers = {
        "sh": SANDBOXED_SH | {"role": "plain"},
        "probed": SANDBOXED_SH | {"role": "probed", "setup": 'sh -e probe.sh > "$COVEY_SESSION_DIR/setup" 2>&1'},
        "checked": SANDBOXED_SH | {"role": "checked"},
        "prepared": SANDBOXED_SH | {"role": "plain", "setup": 'echo $COVEY_FOLDER * > "$COVEY_SESSION_DIR/setup"'},
        "parent": SANDBOXED_SH | {"role": "plain", "command": ["sh", "-c", PARENT]},
    }
    profiles = acceptance(
        {"name": "probe", "roles": ["probed"], "command": ["sh -e probe.sh 2>&1 | diff expected -"], "attempts": 1},
        {"name": "check", "roles": ["checked"], "command": ["sh -e check.sh"], "attempts": 1},
    )
    own = {"resident": workers["checked"] | {"workspace": str(workspace)}}
    own["function"] = python_worker("script", workspace=str(workspace))
    return shared_cluster.mesh(
        a={"workers": workers | own, "task_acceptance": profiles}, b={"workers": workers, "listen": {"mesh": "off"}}
    )


@pytest.fixture
async def client(nodes):
    async with nodes[0].client() as client:
        yield client


def clone_of(repo, path, *options):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git(*FILE_URLS, "clone", "-q", *options, repo.path.as_uri(), path)
    clone = Repo.__new__(Repo)
    clone.path = path
    return clone


def by_hand(repo, script):
    return subprocess.run(["sh", "-ec", script], cwd=repo.path, capture_output=True, text=True, check=True).stdout


def files_of(repo):
    return {path: path.read_bytes() for path in repo.path.rglob("*") if path.is_file()}


async def same_everywhere(client, repo, node, then="true"):
    """Holds what `probe.sh` prints in the setup, the turn and the check against what it prints by hand."""
    expected = by_hand(repo, "sh -e probe.sh 2>&1")
    script = f"""cat $COVEY_SESSION_DIR/setup; sh -e probe.sh > /tmp/probed$$ 2>&1; tee expected < /tmp/probed$$
                 rm /tmp/probed$$; {then}"""
    task = await client.run(f"probed@{node}", script, **repo.worktree)
    assert (task.report, task.verification.label) == (expected * 2, "verified"), task
    return task, expected


@anywhere
async def test_tags_and_the_branches_that_scripts_compare_with_are_there_and_no_others(client, tmp_path, node):
    probe = """git describe --abbrev=0; git tag -n; git cat-file -t v1; git describe feature
               git rev-parse v1 v1.1 light main origin/main origin feature stacked @{upstream}
               git diff --name-only main...feature"""
    upstream = Repo(tmp_path / "upstream", {"probe.sh": probe})
    upstream.git("tag", "-am", "First", "v1")
    upstream.git("checkout", "-qb", "maintenance")
    upstream.commit({"fix": ""})
    upstream.git("tag", "-am", "Mended", "v1.1")
    upstream.git("checkout", "-q", "main")
    upstream.commit({"later": ""})
    repo = clone_of(upstream, tmp_path / "repo")
    repo.git("checkout", "-qb", "private")
    private = repo.commit({"diary": "private"})
    repo.git("checkout", "-qb", "stacked", "v1")
    repo.commit({"first": ""})
    repo.git("tag", "light")
    repo.git("checkout", "-qb", "feature")
    repo.git("branch", "-qu", "origin/main")
    repo.commit({"second": ""})
    tampering = "git tag -d v1 >&2; git branch -qf main HEAD; git tag -am Mine v9"
    await same_everywhere(client, repo, node, f"! git cat-file -e {private} || exit; {tampering}")
    assert "v9" not in repo.git("tag")


async def test_a_script_that_checks_what_differs_from_main_rejects_a_syntax_error(client, tmp_path):
    repo = Repo(tmp_path / "repo", {"check.sh": "git diff --name-only main...HEAD | xargs sh -n"})
    task = await client.run("checked@b", "echo 'if then' > new.sh", **repo.worktree)
    assert (task.state, task.verification.label) == ("failed", "failed")


async def test_each_task_has_the_tags_of_its_own_sending_and_its_record_stays_small(client, repo):
    repo.git("checkout", "-q", "--detach")
    head, script = repo.git("rev-parse", "HEAD"), "git tag | wc -l; git rev-parse main"
    first = await client.run("sh@b", script, **repo.worktree)
    repo.write({".git/packed-refs": "".join(f"{head} refs/tags/v{n}\n" for n in range(5000))})
    before = files_of(repo)
    base = await client.worktrees.offer(repo.path)
    assert base.ByteSize() < 1000 and files_of(repo) == before
    second = await client.run("sh@b", script, **repo.worktree)
    await client.worktrees.prune(
        next(c for c in (await client.worktrees.list()).checkouts if c.task_id == first.task_id)
    )
    again = await client.wait((await client.follow_up(first.task_id, script)).task_id)
    assert [task.report for task in (first, second, again)] == [f"{tags}\n{head}\n" for tags in (0, 5000, 0)]


async def test_a_tag_whose_history_passes_the_limit_is_left_out_and_named(client, repo):
    repo.git("tag", "v1")
    repo.git("checkout", "-q", "--detach")
    repo.commit({"data": random.Random(0).randbytes(2 * MIB)})
    repo.git("tag", "data")
    repo.git("checkout", "-q", "main")
    await client.configure({"worktrees.max_bundle_mib": 1})
    try:
        task = await client.run("sh@a", "git tag", **repo.worktree)
    finally:
        await client.configure({"worktrees.max_bundle_mib": 1024})
    assert task.report == "v1\n" and "tags outside the history of HEAD were left out" in task.notices[0]


async def test_a_tag_whose_history_is_damaged_is_left_out_and_odd_ones_are_not(client, tmp_path):
    repo = Repo(tmp_path / "my\N{NO-BREAK SPACE}repo")
    repo.git("tag", "-am", "Key", "key", "HEAD:a.txt")
    repo.git("tag", "-am", "Odd", os.fsdecode(b"caf\xe9"))
    assert (await client.run("sh@b", "git tag | wc -l; git cat-file blob key", **repo.worktree)).report == "2\none\n"
    repo.git("checkout", "-q", "--detach")
    repo.git("tag", "damaged", repo.commit({"lost": "lost"}))
    lost = repo.git("rev-parse", "HEAD:lost")
    repo.git("checkout", "-q", "main")
    (repo.path / ".git/objects" / lost[:2] / lost[2:]).unlink()
    task = await client.run("sh@b", "git tag | wc -l", **repo.worktree)
    assert task.report == "1\n" and "tags outside the history of HEAD were left out" in task.notices[0]


async def test_files_that_were_rejected_are_judged_again_once_the_user_has_the_missing_tag(client, tmp_path):
    repo = Repo(tmp_path / "repo", {"check.sh": "git describe --tags"})
    assert (await client.run("checked@a", "echo x > x", **repo.worktree)).verification.label == "failed"
    repo.git("tag", "v1")
    assert (await client.run("checked@a", "echo x > x", **repo.worktree)).verification.label == "verified"


@anywhere
async def test_a_shallow_clone_works_also_once_deepened_and_gets_its_branch(client, repo, tmp_path, node):
    for n in range(3):
        repo.commit({"probe.sh": "git rev-list main; git rev-parse --is-shallow-repository", "n": str(n)})
    shallow = clone_of(repo, tmp_path / "shallow", "--depth=1")
    for depth, deepen in [(1, "--deepen=1"), (2, "--unshallow"), (4, "--all")]:
        task, seen = await same_everywhere(client, shallow, node)
        assert len(seen.split()) == depth + 1 and shallow.read(task, "expected") == seen.strip()
        shallow.git("fsck", "--full")
        shallow.git("fetch", "-q", deepen)


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0"])
async def test_a_partial_clone_works_with_the_files_that_it_has_fetched(client, repo, tmp_path, left_out):
    probe = "cat d/n; git describe main; git rev-list main"
    repo.git("tag", "-am", "First", "v1")
    old, _ = repo.commit({"probe.sh": probe, "d/n": "old\n"}), repo.commit({"d/n": "new\n"})
    partial = clone_of(repo, tmp_path / "partial", f"--filter={left_out}")
    await same_everywhere(client, partial, "b")
    partial.git("checkout", "-q", old)
    task, seen = await same_everywhere(client, partial, "b")
    assert seen.startswith("old") and partial.read(task, "expected") == seen.strip()


def with_submodules(tmp_path, files):
    """`lib` holds `deep`, and has a tag and an older commit. `unused` is not initialised."""
    deep, lib = Repo(tmp_path / "deep", {"d": "deep\n"}), Repo(tmp_path / "lib", {"l": "old\n", ".gitignore": "out\n"})
    lib.git("tag", "-am", "First", "v1")
    lib.git(*FILE_URLS, "submodule", "add", "-q", "--depth=1", deep.path.as_uri(), "deep")
    lib.commit({"l": "lib\n"})
    repo = Repo(tmp_path / "repo", files)
    repo.git(*FILE_URLS, "submodule", "add", "-q", lib.path.as_uri(), "vendor/my lib")
    repo.git(*FILE_URLS, "submodule", "add", "-q", Repo(tmp_path / "unused").path.as_uri(), "unused")
    deep.commit({"d": "newer\n"})
    repo.git(*FILE_URLS, "submodule", "update", "-q", "--init", "--recursive")
    repo.commit({})
    repo.git("submodule", "deinit", "-q", "unused")
    for source in ("deep", "lib", "unused"):
        (tmp_path / source).rename(tmp_path / f"{source}.gone")
    return repo


@anywhere
async def test_submodules_come_from_the_callers_objects_and_lie_as_by_hand(client, tmp_path, node):
    probe = """git submodule status --recursive; git submodule update --init --recursive vendor > /dev/null 2>&1
               ls -A unused; cd vendor/*; cat .git l deep/d; git describe; git status --porcelain"""
    repo = with_submodules(tmp_path, {"probe.sh": probe})
    task, seen = await same_everywhere(client, repo, node)
    assert "lib\ndeep\nv1-1-" in seen and task.worktree.diffstat.startswith("1 file changed")


async def test_a_check_has_a_submodule_at_the_commit_that_the_worker_chose(client, tmp_path):
    repo = with_submodules(tmp_path, {"check.sh": "grep -x old moved/l"})
    task = await client.run(
        "checked@b", "git mv vendor/* moved && cd moved && git rm -qf deep && git checkout -qf v1", **repo.worktree
    )
    assert task.verification.label == "verified", task


async def test_a_damaged_branch_of_a_submodule_is_left_out_and_named(client, tmp_path):
    repo = with_submodules(tmp_path, None)
    by_hand(repo, "cd vendor/*; git switch -q main; echo lost > lost; git add lost")
    for words in (("commit", "-qm", "lost"), ("checkout", "-q", "HEAD~")):
        repo.git("-C", "vendor/my lib", *words)
    lost = repo.git("-C", "vendor/my lib", "rev-parse", "main:lost")
    (repo.path / ".git/modules/vendor/my lib/objects" / lost[:2] / lost[2:]).unlink()
    task = await client.run("sh@a", "cd vendor/*; git describe --abbrev=0", **repo.worktree)
    assert task.report == "v1\n" and "vendor/my lib cannot be read" in task.notices[0]


async def test_a_submodule_that_lacks_its_commit_is_refused_by_name(client, tmp_path):
    repo = with_submodules(tmp_path, None)
    repo.git("update-index", "--cacheinfo", f"160000,{'1' * 40},vendor/my lib")
    repo.git("commit", "-qm", "pulled")
    with pytest.raises(InvalidArgument, match="the submodule 'vendor/my lib' lacks 111111111111"):
        await client.send("sh@a", "true", **repo.worktree)


def with_lfs(path, files):
    repo = Repo(path, {".lfsconfig": "[lfs]\nurl = http://127.0.0.1:1/\n"})
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.commit(files)
    return repo


@pytest.mark.parametrize(("node", "user"), [("a", ""), ("b", ""), ("b", "lea")])
async def test_lfs_files_are_real_and_a_changed_one_comes_home_as_a_pointer_with_its_object(
    nodes, client, tmp_path, node, user
):
    probe = "git lfs install --local; git lfs pull; git lfs ls-files -I art; cat art/*.bin; git status --porcelain art"
    files = {"probe.sh": probe, "art/a b.bin": "art\n", "data.bin": "old\n"}
    repo = with_lfs(tmp_path / "repo", files)
    async with nodes[0].client(await client.add_user(user)) if user else nodes[0].client() as sender:
        undoing = "echo spoilt | tee art/*.bin > /dev/null; git checkout -q art"
        between = "echo between > data.bin; git commit -qm between data.bin"
        task, _ = await same_everywhere(sender, repo, node, f"{undoing}; {between}; echo new > data.bin")
    assert repo.read(task, "data.bin").startswith("version https://git-lfs")
    for back, content in [("", "new\n"), ("~", "between\n")]:
        repo.git("checkout", "-q", task.worktree.branch + back)
        assert (repo.path / "data.bin").read_text() == content


async def test_a_checkout_with_lfs_files_is_pruned_once_merged(client, tmp_path):
    repo = with_lfs(tmp_path / "repo", {"data.bin": "old\n"})
    task = await client.run("sh@a", "echo new > data.bin", **repo.worktree)
    repo.git("merge", "-q", task.worktree.branch)
    (checkout,) = (c for c in (await client.worktrees.list()).checkouts if c.task_id == task.task_id)
    os.utime(f"{checkout.path}/data.bin", (1, 1))
    assert (await client.worktrees.prune(checkout)).state == "pruned"


async def test_a_check_reads_the_lfs_content_that_the_worker_wrote_and_is_blocked_without_it(client, tmp_path):
    repo = with_lfs(tmp_path / "repo", {"check.sh": "grep -x new data.bin", "data.bin": "old\n"})
    assert (await client.run("checked@b", "echo new > data.bin", **repo.worktree)).verification.label == "verified"
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 4"
    task = await client.run("checked@b", f"echo '{pointer}' > data.bin", **repo.worktree)
    assert task.verification.label == "blocked" and "'data.bin' is a Git LFS pointer whose object" in task.reason


@pytest.mark.skipif(bool(bubblewrap_fault()), reason="needs bubblewrap")
async def test_a_worker_cannot_change_the_lfs_content_that_others_get(client, tmp_path):
    repo = with_lfs(tmp_path / "repo", {"data.bin": "old\n"})
    spoiling = "rm data.bin; git checkout -q data.bin; echo bad | tee data.bin .git/lfs/objects/*/*/*"
    assert (await client.run("sh@a", spoiling, **repo.worktree)).report == "bad\n"
    assert (await client.run("sh@a", "cat data.bin", **repo.worktree)).report == "old\n"


async def test_an_lfs_object_that_is_lost_or_damaged_is_refused(client, tmp_path):
    repo = with_lfs(tmp_path / "repo", {"data.bin": "data\n"})
    (stored,) = repo.path.glob(".git/lfs/objects/*/*/*")
    stored.write_text("dada\n")
    with pytest.raises(GitFailed, match=f"object {stored.name} is damaged"):
        await client.send("sh@a", "true", **repo.worktree)
    stored.unlink()
    with pytest.raises(InvalidArgument, match=r"lacks the Git LFS object of 'data\.bin'"):
        await client.send("sh@a", "true", **repo.worktree)


async def test_an_lfs_file_that_was_never_fetched_is_named_until_it_is(client, tmp_path, monkeypatch):
    source = with_lfs(tmp_path / "source", {"data.bin": "data\n"})
    with monkeypatch.context() as patched:
        patched.setenv("GIT_LFS_SKIP_SMUDGE", "1")
        repo = clone_of(source, tmp_path / "repo")
    task = await client.run("sh@b", "cat data.bin", **repo.worktree)
    assert task.report == (repo.path / "data.bin").read_text() != "data\n"
    assert "such as 'data.bin', are only pointers" in task.notices[0] and task.worktree.diffstat == "no changes"
    repo.git("lfs", "install", "--local")
    repo.git("-c", f"lfs.url={source.path.as_uri()}", "lfs", "pull")
    task = await client.run("sh@b", "cat data.bin", **repo.worktree)
    assert (task.report, task.notices) == ("data\n", [])


async def test_an_lfs_line_that_no_file_uses_stops_nothing(client, repo):
    repo.commit({".gitattributes": "*.png filter=lfs diff=lfs merge=lfs -text\r\n"})
    task = await client.run("sh@b", "echo x > x", **repo.worktree)
    assert (task.outcome, task.notices, repo.read(task, "x")) == ("completed", [], "x")


async def test_a_child_has_what_the_user_sent_and_what_its_parent_made(client, tmp_path):
    repo = with_submodules(tmp_path, {"app/then.sh": "cat seen child.bin", "app/inner/x": ""})
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    head = repo.commit({"app/user.bin": "user\n"})
    repo.git("tag", "v2")
    child = """echo child > ../child.bin
               { git rev-parse --show-prefix main; git tag; cd ..
                 cat user.bin parent.bin ../vendor/*/deep/d; } > ../seen"""
    script = f"""echo parent > parent.bin; git add .; git commit -qm parent; git tag -d v2; git branch -f main HEAD
                 cd inner; covey task send sh@a --worktree --required '{child}'"""
    task = await client.run("parent@b", script, worktree=True, repository=repo.path / "app")
    assert task.report == f"app/inner/\n{head}\nv2\nuser\nparent\ndeep\nchild\n", task
    repo.git("merge", "-q", task.worktree.branch)
    assert (repo.path / "app/child.bin").read_text() == "child\n"


async def test_a_task_starts_in_the_folder_that_it_was_sent_from(nodes, client, repo, tmp_path):
    repo.commit({"apps/my web/f": ""})
    folder, where = repo.path / "apps/my web", "git rev-parse --show-prefix"
    script = f"cat $COVEY_SESSION_DIR/setup; {where}; echo top > ../../top"
    sent = json.loads(
        nodes[0].covey("--json", "task", "send", "prepared@b", "--worktree", "--wait", script, cwd=folder).stdout
    )
    assert sent["report"] == "apps/my web a.txt apps\napps/my web/\n"
    assert repo.git("show", f"{sent['worktree']['branch']}:top") == "top"
    for script, report in [(f"{where}; cd ..; rm -r my*; ln -s / 'my web'", "apps/my web/\n"), (where, "apps/\n")]:
        assert (await client.wait((await client.follow_up(sent["task_id"], script)).task_id)).report == report

    (repo.path / "apps/new").mkdir()
    (tmp_path / "plan.yaml").write_text(f"- {{id: where, worker: sh@a, prompt: {where}, worktree: true}}")
    await client.send_plan(read_plan(tmp_path / "plan.yaml"), repository=repo.path / "apps/new")
    assert (await client.wait("where")).report == "apps/new/\n"


@anywhere
async def test_only_a_link_out_that_the_worker_touched_blocks_a_check(client, repo, node):
    os.symlink("/etc/passwd", repo.path / "absolute")
    os.symlink("../beside", repo.path / "relative")
    repo.commit({"check.sh": "test -f absolute -a -L relative"})
    assert (await client.run(f"checked@{node}", "echo x > x", **repo.worktree)).verification.label == "verified"
    task = await client.run(f"checked@{node}", "ln -sf /etc/group absolute", **repo.worktree)
    assert task.verification.label == "blocked" and "'absolute' is absolute" in task.reason


async def test_without_a_worktree_a_check_has_the_history_the_submodules_and_the_users_links(
    client, tmp_path, workspace
):
    check = """test -f absolute; grep -x data data.bin; test $(git describe) = v2
               test $(git branch --show-current) = main
               test "$(git diff --name-only main)" = changed; cd vendor/*; git describe
               test ! -e out; grep -x deep deep/d"""
    repo = with_submodules(tmp_path, {"check.sh": check, "changed": ""})
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.commit({"data.bin": "data\n"})
    repo.git("tag", "-am", "Second", "v2")
    repo.path.rename(workspace)
    os.symlink("/etc/passwd", workspace / "absolute")
    (workspace / "vendor/my lib/out").touch()
    task = await client.run("resident@a", "echo x > changed; touch data.bin")
    assert task.verification.label == "verified", task.reason
    assert (await client.run("resident@a", "echo other > 'vendor/my lib/deep/d'")).verification.label == "failed"
    task = await client.run("resident@a", "ln -s /etc/group mine")
    assert task.verification.label == "blocked" and "'mine' is absolute" in task.reason

    child = "git describe; cat data.bin vendor/*/deep/d"
    await client.run(
        "function@a", f"if turn.number == 1: await covey.send('sh@b', {child!r}, task_id='c', worktree=True)"
    )
    assert (await client.wait("c")).report == "v2\ndata\ndeep\n"
