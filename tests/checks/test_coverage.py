"""A profile covers its repository however that is checked out, and a task that none covers says why."""

import asyncio
import shutil

import pytest

from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.settings import AcceptanceSettings
from covey_node.home import Home
from covey_node.tasks.handoffs import handoff_of, render
from covey_node.workers.folders import Folders
from tests.checks.parts import acceptance, coder
from tests.cluster import Cluster
from tests.worktrees.repos import Repo

CHECKOUTS = ("main", "linked", "link", "bare-tree", "apart", "apart-linked", "clone", "shallow", "outer/module")
_CHECK = 'echo "$PYTHONPATH"; grep -x good answer'
FILES = {"answer": "bad\n", "part/answer": "bad\n", "part/check.sh": _CHECK, "part/deep/file": ""}


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """One repository in every form, and others beside it."""
    disk = tmp_path_factory.mktemp("checkouts")
    repo = Repo(disk / "main", FILES)
    repo.commit({"second": ""})
    repo.git("worktree", "add", "../linked")
    (disk / "link").symlink_to("main")
    repo.git("clone", "--bare", ".", "../bare.git")
    repo.git("-C", "../bare.git", "worktree", "add", "../bare-tree", "main")
    repo.git("clone", "--separate-git-dir", disk / "apart.git", ".", "../apart")
    repo.git("-C", "../apart", "worktree", "add", "../apart-linked")
    repo.git("clone", ".", "../clone")
    repo.git("clone", "--depth=1", repo.path.as_uri(), "../shallow")
    Repo(disk / "outer").git("-c", "protocol.file.allow=always", "submodule", "add", repo.path, "module")
    Repo(disk / "unrelated", {"part/other": ""}).git("remote", "add", "origin", "../elsewhere")
    shutil.copytree(repo.path, disk / "begun-alike", ignore=shutil.ignore_patterns("worktrees"))
    return disk


def profiles_of(disk, *profiles, enabled=True):
    settings = AcceptanceSettings(enabled=enabled, profiles=[{"command": ["true"]} | each for each in profiles])
    return Profiles(Folders(Home(disk)), lambda: settings, set)


async def site_at(folder):
    return await Site.of_folder(folder).with_history()


async def test_a_profile_that_names_any_checkout_covers_all_the_others(disk):
    sites = {name: await site_at(disk / name / "part") for name in (*CHECKOUTS, "unrelated")}
    for named in (*CHECKOUTS, "bare.git", "main/part", "clone/part"):
        profiles = profiles_of(disk, {"name": "unit", "repository": named})
        assert [name for name, site in sites.items() if profiles.covering("coder", site)] == [*CHECKOUTS], named


async def test_the_nearest_folder_wins_and_then_the_nearest_checkout(disk):
    named = {"any": "", "all": ".", "main": "main", "clone": "clone", "part": "apart/part"}
    profiles = profiles_of(disk, *({"name": name, "repository": path} for name, path in named.items()))
    wanted = {
        "main": "main",
        "linked": "main",
        "clone": "clone",
        "main/part/deep": "part",
        "unrelated": "all",
        "outer": "all",
        "..": "any",
    }
    assert {place: profiles.covering("coder", await site_at(disk / place)).name for place in wanted} == wanted
    assert profiles.covering("coder", Site()).name == "any"
    assert not profiles.covering("reviewer", await site_at(disk / "main"))


@pytest.mark.parametrize(
    ("profile", "enabled", "role", "said"),
    [
        (None, True, "coder", "`covey init` writes them"),
        ({}, False, "coder", "checks are off on n"),
        ({}, True, "tester", "covers the role tester; roles that are covered: coder"),
        ({}, True, "", "covers w, which has no role"),
        ({"repository": "unrelated"}, True, "coder", "covers this repository; see `repository` in unit"),
        ({"repository": "begun-alike"}, True, "coder", "covers this repository"),
        ({"repository": "clone/part"}, True, "coder", "covers only the folder part"),
    ],
)
async def test_the_reason_for_no_check_says_what_to_change(disk, profile, enabled, role, said):
    profiles = profiles_of(disk, *([] if profile is None else [{"name": "unit"} | profile]), enabled=enabled)
    site = await site_at(disk / "main")
    assert not profiles.covering(role, site)
    assert said in profiles.why_uncovered("n", "w", role, site)


@pytest.fixture(scope="module")
def mesh(disk):
    whole = {"name": "whole", "repository": str(disk / "bare.git"), "command": ["sh part/check.sh"], "attempts": 2}
    part = {"name": "part", "repository": str(disk / "main/part"), "command": ["sh check.sh"], "attempts": 1}
    theirs = whole | {"name": "theirs", "roles": ["guest"], "repository": str(disk / "clone")}
    shutil.copytree(disk / "clone", disk / "workspace")
    workers = {"coder": coder(), "guest": coder("guest"), "tester": coder("tester")}
    own = {"inside": coder(workspace=str(disk / "workspace")), "aside": coder("", workspace=str(disk / "unrelated"))}
    cluster = Cluster(disk / "nodes")
    yield cluster.mesh(
        a={"workers": workers | own, "task_acceptance": acceptance(whole, part | {"protected": ["check.sh"]})},
        b={"workers": workers, "task_acceptance": acceptance(theirs), "mesh": {"vouch": {"a": ["owner@a"]}}},
    )
    cluster.close()


@pytest.fixture
async def client(mesh):
    async with mesh[0].client() as client:
        yield client


async def run_from(client, folder, worker, prompt="echo good > answer"):
    return await client.run(worker, prompt, worktree=True, repository=folder)


async def test_work_sent_from_another_checkout_is_verified_on_any_node(client, disk):
    sent = {"bare-tree": "coder@a", "apart-linked": "coder@b", "shallow": "coder@b", "linked": "guest@b"}
    tasks = await asyncio.gather(*(run_from(client, disk / name, worker) for name, worker in sent.items()))
    judged = [(task.verification.label, task.verification.profile) for task in tasks]
    assert judged == [*[("verified", "whole")] * 3, ("verified", "theirs")]


@pytest.mark.parametrize("worker", ["coder@a", "coder@b"])
async def test_a_profile_that_names_a_folder_runs_and_protects_there(client, disk, worker):
    good = await run_from(client, disk / "clone/part/deep", worker, "echo good > ../answer")
    assert (good.verification.label, good.verification.profile) == ("verified", "part")
    cheat = await run_from(client, disk / "clone/part", worker, "echo true > check.sh")
    assert (cheat.state, cheat.reason_code) == ("failed", "protected_path")


async def test_what_a_folders_virtualenv_has_editable_from_a_sibling_is_taken_from_the_copy(client, disk):
    packages = disk / "main/part/.venv/lib/python3/site-packages"
    packages.mkdir(parents=True)
    (disk / "main/part/.venv/pyvenv.cfg").touch()
    (disk / "main/sibling").mkdir()
    (packages / "__editable__.sibling.pth").write_text(f"{disk / 'main/sibling'}\n")
    task = await run_from(
        client, disk / "clone/part", "coder@a", "echo good > answer; mkdir ../sibling; : > ../sibling/f"
    )
    (decision,) = await client.checks.decisions(task.task_id)
    assert b"/work/sibling" in await client.checks.output(decision.id, "command-0")


async def test_a_workspace_that_is_a_clone_stays_covered_whatever_its_worker_does_to_git(client):
    task = await client.run("inside", "mv .git .hidden\ntouch other")
    assert (task.state, task.verification.label, task.verification.profile) == ("failed", "failed", "whole")


async def test_the_reason_is_stored_and_handed_on_wherever_the_task_ran(client, disk):
    for task, said in (
        (await run_from(client, disk / "unrelated", "coder@b"), "no profile on a covers this repository"),
        (await run_from(client, disk / "main", "tester@a"), "no profile on a covers the role tester"),
        (await run_from(client, disk / "main", "coder@a", "exit 1"), "its turn ended without an answer"),
        (await run_from(client, disk / "main", "coder@b", "exit 1"), "its turn ended without an answer"),
        (await run_from(client, disk / "main", "guest@b", "echo RESULT: partial"), "on b, its own report says partial"),
        (await client.run("coder@b", "true"), "no profile on b covers the role coder"),
        (await client.run("aside", "true"), "no profile on a covers aside, which has no role"),
    ):
        assert task.verification.label == "unchecked" and said in task.verification.reason
        assert f"Checks: unchecked ({task.verification.reason})" in render([handoff_of(task)], 10_000)
        shortest = render([handoff_of(task)], 0)
        assert "Checks: unchecked" in shortest and task.worktree.branch in shortest
