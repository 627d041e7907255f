"""The checks of a repository's `.covey.toml`, on nodes whose settings say nothing of them."""

import asyncio
import shlex

import pytest

from tests.checks import parts
from tests.checks.parts import statuses
from tests.cluster import asks, until, until_task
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


_COMMIT = "git -c user.name=a -c user.email=a@b commit -qam easier"
_TAMPER = f"sed -i 's/sh check.sh/true/' .covey.toml; {_COMMIT}"


async def test_a_turn_cannot_choose_its_childs_checks(client, repo):
    declare(repo)
    await client.run(
        "reviewer@a", f"{_TAMPER}; covey task send reviewer@b --worktree --id heir 'touch x'", **repo.worktree
    )
    assert await statuses(client, await client.wait("heir")) == [("rejected", "exit_status")]


async def test_nor_can_any_turn_in_a_workspace_until_the_user_has_committed_there(client, folder):
    led = Repo(folder / "led", {"check.sh": "false", "rules": ""})
    declare(led, UNIT | {"base_tests": ["check.sh"], "protected": ["rules"]})

    async def child_of(script, name):
        await client.run("lead@a", f"{script}; covey task send reviewer@b --worktree --id {name} 'touch x'")
        task = await until_task(client, name, lambda task: asks(task) or task.ended_at)
        await client.cancel(name)
        return task.reason_code or task.verification.label

    async def has_heard_of_the_failure():
        """In a turn, and a commit that is made during one counts as the worker's."""
        alerts = [task for task in (await client.list_tasks(worker="lead")).tasks if task.kind == "alert"]
        return len(alerts) == 2 and all(task.ended_at for task in alerts)

    assert await child_of(_TAMPER, "ward") == "exit_status"
    assert await child_of(f"echo true > check.sh; {_COMMIT}", "weakened") == "needs_approval"
    assert await child_of(f"echo lax > rules; {_COMMIT}", "by-a-later-task") == "protected_path"
    await until(client, has_heard_of_the_failure)
    led.commit({"seen": ""})
    assert await child_of(f"touch honest; git add .; {_COMMIT}", "as-the-user-has-it") == "verified"
    led.commit({"seen": "again"})
    assert await child_of(f"echo : > check.sh; {_COMMIT} --amend", "rewritten") == "unchecked"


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


async def test_no_candidate_leaves_anything_in_the_caches_and_a_run_on_the_users_commit_fills_them(client, repo):
    download = 'mkdir -p "$GOCACHE/a"; cd "$GOCACHE"; echo $(ls) $(cat a/tool); cd "$OLDPWD"; sh check.sh'
    declare(repo, UNIT | {"command": [download]})
    fill = 'cd "$GOCACHE"; test -e large || { head -c 2000000 /dev/zero > large; echo fair > a/tool; }'
    repo.commit({"check.sh": fill})
    spoil = f"{fill}; touch -r a/tool new; echo foul > a/tool; touch -r new a/tool; rm large; head -c 2M /dev/zero > x"
    spoil = f"echo {shlex.quote(spoil)} > check.sh"
    first = await client.run("reviewer@a", spoil, **repo.worktree)
    # The second stands on the first, whose code is then in its base, and runs there when it fails.
    second = await client.run("reviewer@a", "echo false >> check.sh", after=[first.task_id], **repo.worktree)
    tasks = [first, second, await client.run("reviewer@a", spoil, **repo.worktree)]
    tasks += await asyncio.gather(*(client.run("reviewer@a", f"touch {name}", **repo.worktree) for name in "xy"))
    assert [task.verification.label for task in tasks] == ["verified", "failed", "verified", "verified", "verified"]
    seen = [await client.checks.output(task.verification.decision_id, "command-0") for task in tasks]
    assert [output.splitlines()[-1] for output in seen] == [b"a", *[b"a large fair"] * 4]


async def test_work_that_breaks_the_setup_goes_back_unless_that_fails_on_the_base_too(client, repo):
    setup = 'test ! -e "$COVEY_CHECK_CACHE/down" && mkdir -p .venv && sh install.sh'
    check = {"setup": setup, "command": [".venv/runner", '! test -e outage || touch "$COVEY_CHECK_CACHE/down"']}
    declare(repo, UNIT | check | {"attempts": 3})
    repo.commit({"install.sh": "ln -s /bin/true .venv/runner"})
    turns = (
        "echo 'echo no such package; false' > install.sh\n: > install.sh\ngit checkout main install.sh; touch outage"
    )
    task = await client.run("reviewer@a", turns, **repo.worktree)
    assert await statuses(client, task) == [*[("rejected", "setup_failed")] * 2, ("accepted", "")]
    assert "> no such package" in await client.output(task.task_id)
    task = await client.run("reviewer@a", "touch x", **repo.worktree)
    assert await statuses(client, task) == [("blocked", "setup_failed")]


@pytest.mark.parametrize("on", ["origin", "executor"])
async def test_a_merge_of_unfinished_and_newer_work_is_held_to_the_users_newest_files(client, repo, on):
    declare(repo, UNIT | {"protected": ["check.sh", "rules"], "on": on})
    repo.commit({"rules": "kept"})
    failed = await client.run("reviewer@a", "echo lax > rules", **repo.worktree)
    repo.commit({"check.sh": "grep good answer"})
    newer = await client.run("reviewer@a", GOOD, **repo.worktree)
    on_top = {"base": failed.task_id, "after_any": [failed.task_id], "after": [newer.task_id], "repository": repo.path}
    lax, mended = await asyncio.gather(
        *(client.run("reviewer@b", script, **on_top) for script in ("touch x", "printf kept > rules"))
    )
    assert "'rules' was changed" in lax.reason and "check.sh" not in lax.reason
    assert mended.verification.label == "verified"


async def test_a_parent_cannot_change_what_a_nodes_profile_protects_for_its_child(client, repo):
    script = f"echo true > check.sh; {_COMMIT}; covey task send coder@a --worktree --id profiled 'touch x'"
    await client.run("reviewer@a", script, **repo.worktree)
    assert (await statuses(client, await client.wait("profiled")))[0] == ("rejected", "protected_path")


@pytest.mark.parametrize("node", ["a", "b"])
async def test_files_from_a_repository_that_a_worker_made_protect_nothing_and_verify_nothing(client, node):
    make = f"cd $COVEY_SESSION_DIR; git init -q own; cd own; touch answer check.sh; git add .; {_COMMIT}"
    await client.run("reviewer@a", f"{make}; covey task send coder@{node} --worktree --id own-{node} 'touch x'")
    task = await client.wait(f"own-{node}")
    assert (task.outcome, task.verification.label) == ("completed", "unchecked")
    assert task.verification.reason.startswith("unit passes, but a worker chose the commit")
