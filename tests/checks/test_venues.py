"""Where a repository's check runs."""

import asyncio
import os

import pytest

from tests.checks.parts import acceptance, coder, declare, statuses
from tests.cluster import until_task
from tests.upgrades.test_work_in_flight import released  # noqa: F401

GOOD = "echo good > answer"
UNIT = {"name": "unit", "command": ['echo "$COVEY_CHECK_DIR"; sh check.sh'], "attempts": 2}


async def ran_in(client, task):
    """By check: the node that its decision names, and the folder in which it ran."""
    return {
        each.profile: (each.node, (await client.checks.output(each.id, "command-0")).decode().split()[0])
        for each in await client.checks.decisions(task.task_id)
    }


@pytest.mark.parametrize("executor", ["a", "b"])
async def test_each_check_runs_where_it_says_and_the_record_names_the_node(client, nodes, repo, executor):
    places = {"home": "origin", "there": "executor", "gpu": {"gpu": "yes"}}
    declare(repo, *(UNIT | {"name": name, "on": on} for name, on in places.items()))
    task = await client.run(f"reviewer@{executor}", GOOD, **repo.worktree)
    ran, homes = await ran_in(client, task), {node.name: str(node.home) for node in nodes}
    assert {name: node for name, (node, _) in ran.items()} == {"home": "a", "there": executor, "gpu": "b"}
    assert all(folder.startswith(homes[node]) for node, folder in ran.values())
    assert task.verification.label == "verified" and task.verification.profile.endswith("gpu (on b)")


async def test_another_node_rejects_tries_the_base_and_puts_old_tests_back(client, repo):
    declare(repo, UNIT | {"on": "executor", "base_tests": ["check.sh"], "attempts": 4})
    turns = f"touch x\ntrue\necho true > check.sh\ngit checkout -q {repo.git('rev-parse', 'HEAD')} check.sh; {GOOD}"
    task = await client.run("reviewer@b", turns, **repo.worktree)
    codes = [code for _, code in await statuses(client, task)]
    assert codes == ["exit_status", "unchanged", "old_tests_failed", ""]
    assert "failed before the work began" in await client.output(task.task_id)
    assert (task.verification.label, task.verification.node) == ("verified", "b")


async def test_a_node_that_only_checks_lets_old_commits_go_and_one_that_has_a_task_keeps_them(client, nodes, repo):
    declare(repo, UNIT | {"on": {"gpu": "yes"}})
    others = set((stores := nodes[1].home / "repositories").glob("*/*.git"))
    await client.run("reviewer@a", GOOD, **repo.worktree)
    (store,) = set(stores.glob("*/*.git")) - others
    for executor, is_kept in (("a", False), ("b", True)):
        (store / "witness").touch()
        os.utime(store / "on-loan", (0, 0))
        task = await client.run(f"reviewer@{executor}", GOOD, **repo.worktree)
        assert (task.verification.label, (store / "witness").exists()) == ("verified", is_kept)


async def test_labels_that_no_node_has_block_the_task(client, repo):
    declare(repo, UNIT | {"on": {"gpu": "no"}})
    task = await client.run("reviewer@a", GOOD, **repo.worktree)
    assert (task.outcome, task.verification.label) == ("blocked", "blocked") and "gpu=no" in task.reason


@pytest.fixture(scope="module")
def bare(shared_cluster, released):  # noqa: F811
    """`a` has no sandbox, and the user ann can run no command on it. `old` runs the release."""
    lenient = {"task_acceptance": acceptance({"name": "lenient", "command": ["true"]})}
    gpu = coder("gpu", labels={"gpu": "yes"}, users=["owner@a"])
    a, b, _ = shared_cluster.mesh(
        a={"node": {"sandbox": "off"}, "workers": {"coder": coder(users=["owner@a"])}},
        b={"workers": {"coder": coder(), "gpu": gpu}} | lenient,
        old={"workers": {"coder": coder()}, "env": {"PYTHONPATH": released}} | lenient,
    )
    with a.blocking() as owner:
        return a, b, owner.add_user("ann")


async def test_without_a_sandbox_they_run_for_no_user_who_could_not_run_commands_there(bare, repo):
    a, _, ann = bare
    async with a.client() as owner, a.client(ann) as named:
        declare(repo, UNIT)
        hers, own = await asyncio.gather(*(each.run("coder@b", GOOD, **repo.worktree) for each in (named, owner)))
        assert (own.verification.label, hers.verification.label) == ("verified", "unchecked")
        assert "no sandbox" in hers.verification.reason

        declare(repo, UNIT | {"on": "executor"})
        found = (await named.run("coder@b", GOOD, **repo.worktree)).verification
        assert (found.label, found.profile, found.node) == ("verified", "unit", "b")

        declare(repo, UNIT | {"on": {"gpu": "yes"}})
        refused = await named.run("coder@b", GOOD, **repo.worktree)
        assert refused.outcome == "blocked" and "may use no worker with the labels" in refused.reason


async def test_work_of_a_released_node_is_verified_only_by_the_repositorys_checks(bare, repo):
    async with bare[0].client() as client:
        declare(repo, UNIT | {"attempts": 1, "base_tests": ["check.sh"]})
        scripts = (GOOD, "touch x", f"{GOOD}; git rm -q .covey.toml")
        tasks = await asyncio.gather(*(client.run("coder@old", each, **repo.worktree) for each in scripts))
        endings = [(task.verification.label, task.reason_code) for task in tasks]
        assert endings == [("verified", ""), ("failed", "exit_status"), ("failed", "protected_path")]

        declare(repo, UNIT | {"on": "executor"})
        task = await client.run("coder@old", GOOD, **repo.worktree)
        assert (task.outcome, task.verification.label) == ("blocked", "blocked") and "too old" in task.reason


async def test_a_labelled_node_that_is_away_is_waited_for(bare, repo):
    a, b, _ = bare
    declare(repo, UNIT | {"on": {"gpu": "yes"}})
    async with a.client() as client:
        await client.run("gpu@b", "true")
        b.kill()
        task = await client.send("coder@a", GOOD, **repo.worktree)
        await until_task(client, task.task_id, lambda task: task.reason == "the check unit waits for b")
        await asyncio.to_thread(b.start)
        found = (await client.wait(task.task_id)).verification
        assert (found.label, found.node) == ("verified", "b")
