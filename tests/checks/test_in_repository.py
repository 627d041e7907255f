"""The checks of a repository's `.covey.toml`, on nodes whose settings say nothing of them."""

import asyncio

import pytest

from tests.checks import parts
from tests.checks.parts import statuses
from tests.worktrees.repos import Repo

UNIT = {"name": "unit", "command": ["sh check.sh"], "attempts": 1}
GOOD = "echo good > answer"


def declare(repo, *checks):
    return parts.declare(repo, *checks or [UNIT])


async def verdicts(client, task):
    return [(each.profile, each.declared, each.status) for each in await client.checks.decisions(task.task_id)]


@pytest.mark.parametrize("node", ["a", "b"])
async def test_they_cover_a_role_that_no_profile_names(client, repo, node):
    declare(repo)
    scripts = (GOOD, "echo worse > answer")
    good, bad = await asyncio.gather(*(client.run(f"reviewer@{node}", each, **repo.worktree) for each in scripts))
    found = good.verification
    assert (good.state, found.label, found.profile, found.node) == ("completed", "verified", "unit", "a")
    assert (bad.state, bad.reason_code, bad.verification.label) == ("failed", "exit_status", "failed")


async def test_every_check_and_the_nodes_profile_must_pass_and_the_worker_hears_of_all(client, repo):
    declare(repo, UNIT | {"command": ["test -e one"], "attempts": 2}, {"name": "lint", "command": ["test -e two"]})
    task = await client.run("coder@a", f"touch two\ntouch one; {GOOD}", **repo.worktree)
    assert await verdicts(client, task) == [
        *(("unit", True, "rejected"), ("lint", True, "accepted"), ("unit", False, "rejected")),
        *(("unit", True, "accepted"), ("lint", True, "accepted"), ("unit", False, "accepted")),
    ]
    assert "(test -e one) exited" in task.report and "(sh check.sh) exited" in task.report
    assert (task.verification.label, task.verification.profile) == ("verified", "unit, lint, unit")


async def test_a_peers_own_profile_still_has_its_say(client, nodes, repo):
    declare(repo, UNIT | {"command": ["true"]})
    good = await client.run("theirs@b", GOOD, **repo.worktree)
    assert (good.verification.label, good.verification.node) == ("verified", "a")
    async with nodes[1].client() as there:
        bad = await there.run("unready@a", GOOD, **repo.worktree)
    assert (bad.reason_code, bad.verification.label, bad.verification.node) == ("setup_failed", "blocked", "a")


@pytest.mark.parametrize("script", ["echo >> .covey.toml", "rm .covey.toml"])
async def test_a_candidate_may_not_touch_the_file(client, repo, script):
    declare(repo)
    task = await client.run("reviewer@a", f"{GOOD}; {script}", **repo.worktree)
    assert await statuses(client, task) == [("rejected", "protected_path")] and ".covey.toml" in task.reason


async def test_a_file_that_the_worker_adds_is_welcome_and_judges_nothing(client, repo):
    script = f"""{GOOD}; printf '[[checks]]\\nname = "x"\\ncommand = ["false"]' > .covey.toml"""
    assert await verdicts(client, await client.run("coder@a", script, **repo.worktree)) == [("unit", False, "accepted")]


_TAMPER = "sed -i 's/sh check.sh/true/' .covey.toml; git -c user.name=a -c user.email=a@b commit -qam easier"


async def test_a_turn_cannot_choose_its_childs_checks(client, repo):
    declare(repo)
    await client.run(
        "reviewer@a", f"{_TAMPER}; covey task send reviewer@b --worktree --id heir 'touch x'", **repo.worktree
    )
    assert await statuses(client, await client.wait("heir")) == [("rejected", "exit_status")]


async def test_nor_can_a_turn_in_a_workspace(client, folder):
    declare(Repo(folder / "led", {"check.sh": "false"}))
    await client.run("lead@a", f"{_TAMPER}; covey task send reviewer@a --worktree --id ward 'touch x'")
    assert await statuses(client, await client.wait("ward")) == [("rejected", "exit_status")]


async def test_a_stacked_task_has_the_checks_and_old_tests_from_before_the_work_below_it(client, repo):
    declare(repo, UNIT | {"command": ["sh check.sh", "test -e x"], "base_tests": ["check.sh"]})
    below = await client.run("reviewer@a", "sed -i 's/test -e x/true/' .covey.toml; : > check.sh", **repo.worktree)
    on_top = {"base": below.task_id, "after_any": [below.task_id], "repository": repo.path}
    idle, busy = await asyncio.gather(*(client.send("reviewer@a", each, **on_top) for each in ("touch y", "touch x")))
    assert (await client.wait(idle.task_id)).reason_code == "exit_status"
    assert (await client.wait(busy.task_id)).reason_code == "old_tests_failed"


async def test_the_file_counts_as_it_was_committed_when_the_task_was_sent(client, repo):
    declare(repo)
    repo.write({".covey.toml": '[[checks]]\nname = "easy"\ncommand = ["true"]'})
    assert await verdicts(client, await client.run("reviewer@a", "touch x", **repo.worktree)) == [
        ("unit", True, "rejected")
    ]


async def test_a_recheck_and_a_follow_up_on_the_peer_are_judged_by_them(client, repo):
    declare(repo, UNIT, UNIT | {"name": "second"})
    task = await client.run("reviewer@b", GOOD, **repo.worktree)
    await client.checks.recheck(task.task_id)
    assert (await client.wait(task.task_id)).verification.label == "verified"
    assert len(await verdicts(client, task)) == 4
    script = f'covey task follow-up {task.task_id} "echo spoilt > answer" --id spoils'
    await client.run("reviewer@b", script)
    spoilt = await client.wait("spoils")
    assert (spoilt.origin, spoilt.verification.label, spoilt.verification.profile) == ("b", "failed", "unit, second")


async def test_nothing_in_the_file_opens_the_sandbox(client, repo, tmp_path):
    (venv := tmp_path / "venv").mkdir()
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\n")
    (tool := tmp_path / "tool/bin/tool").parent.mkdir(parents=True)
    tool.touch(0o755)
    (repo.path / ".env").write_text("secret")
    (repo.path / "node_modules").symlink_to(tool.parents[1])
    unseen = " ".join(f"test ! -e {path} &&" for path in (venv / "pyvenv.cfg", tool, repo.path / ".env"))
    keys = {"readable": [str(tmp_path)], "cache": str(tmp_path / "cache"), "env": {"PATH": f"{tool.parent}:$PATH"}}
    declare(repo, UNIT | keys | {"command": [f'{unseen} touch "$COVEY_CHECK_CACHE/x"']})
    task = await client.run("reviewer@b", GOOD, **repo.worktree)
    assert task.verification.label == "verified" and not (tmp_path / "cache").exists()
    assert any("have no effect" in notice for notice in task.notices)


@pytest.mark.parametrize("on", ["origin", "executor"])
async def test_a_parent_cannot_change_a_protected_file_for_its_child_who_may_put_it_back(client, repo, on):
    sent = declare(repo, UNIT | {"protected": ["check.sh"], "attempts": 2, "on": on})
    weaken = "echo true > check.sh; git -c user.name=a -c user.email=a@b commit -qam easier"
    turns = f"touch x\\ngit checkout -q {sent} check.sh; {GOOD}"
    send = f"""covey task send reviewer@b --worktree --id held-{on} "$(printf '{turns}')" """
    await client.run("reviewer@a", f"{weaken}; {send}", **repo.worktree)
    assert await statuses(client, await client.wait(f"held-{on}")) == [("rejected", "protected_path"), ("accepted", "")]


async def test_work_from_before_the_file_does_not_take_it_from_a_task_that_merges_newer_work(client, repo):
    older = await client.run("reviewer@a", "touch x", **repo.worktree)
    declare(repo, UNIT | {"command": ["test ! -e z"]})
    newer = await client.run("reviewer@a", "touch y", **repo.worktree)
    task = await client.run("reviewer@a", "touch z", after=[older.task_id, newer.task_id], **repo.worktree)
    assert await statuses(client, task) == [("rejected", "exit_status")]


async def test_go_keeps_its_caches_over_a_rejection_but_nothing_that_the_rejected_work_did_to_them(client, repo):
    declare(repo, UNIT | {"command": ['mkdir -p "$GOCACHE"; echo $(ls "$GOCACHE"); sh check.sh'], "attempts": 3})
    repo.commit({"check.sh": 'touch "$GOCACHE/base"; false'})
    spoil = """echo 'rm -f "$GOCACHE/base"; touch "$GOCACHE/spoilt"; exit %d' > check.sh"""
    task = await client.run("reviewer@a", "\n".join(spoil % status for status in (1, 2, 0)), **repo.worktree)
    found = [await client.checks.output(each.id, "command-0") for each in await client.checks.decisions(task.task_id)]
    assert found == [b"\n", b"base\n", b"base\n"]
