"""A candidate beside its base: what failed before, the old tests put back, and what only the user may allow."""

import asyncio

import pytest

from covey import errors
from tests.checks.parts import declare, statuses
from tests.cluster import asks, until_task
from tests.dashboard.browser import Tab, link_for

# Each line of a file in `tests` is a name and a command. A name in the file `skip` is left out.
_RUNNER = r"""
exec 3> "$COVEY_TEST_REPORT"; echo '<testsuite>' >&3
cat tests/*.t | while read -r name test; do
    grep -qsx "$name" skip && continue
    eval "$test" && fault= || { fault='<failure/>'; echo "$name is wrong"; }
    echo "<testcase name='$name'>$fault</testcase>" >&3
done
echo '</testsuite>' >&3
"""
UNIT = {"name": "unit", "command": "sh run.sh", "report": "pytest-junit", "attempts": 1, "base_tests": ["tests"]}
GREEN = {"run.sh": _RUNNER, "tests/a.t": "one grep -q 1 number\ntwo true\n", "tests/b.t": "three true\n", "number": "1"}
RED = GREEN | {"tests/c.t": "known test -e mended\n"}
CHANGE = "echo 2 > number; sed -i 's/-q 1/-q 2/' tests/a.t"


async def until_asked(client, task):
    task = await until_task(client, task.task_id, lambda task: asks(task) or task.ended_at)
    assert (task.state, task.verification.label) == ("checking", "needs_approval"), task
    return task.attention[0]


async def test_worker_and_user_hear_what_failed_before_and_the_base_is_tried_once(client, repo):
    counting = 'echo x >> "$COVEY_CHECK_CACHE/$(cat number)"; wc -l < "$COVEY_CHECK_CACHE/1"; sh run.sh'
    declare(repo, UNIT | {"attempts": 3, "command": counting}, **RED)
    task = await client.run("reviewer@a", "echo 2 > number\necho 3 > number\necho 4 > number", **repo.worktree)
    told = "failed before the work began, in 1 test: known"
    assert f"{told}. New: one" in await client.output(task.task_id)
    assert told in task.reason and f"the check unit {told}" in task.notices
    last = (await client.checks.decisions(task.task_id))[-1]
    assert (last.turn, last.failed_before) == (3, ["known"])
    assert (await client.checks.output(last.id, "unit")).startswith(b"1\n")


async def test_only_the_bases_own_failures_are_tolerated_and_never_verified(client, repo):
    declare(repo, UNIT | {"tolerate_base_failures": True, "base_tests": []}, **RED)
    scripts = ("touch x", "touch mended", "touch mended; echo 2 > number", "echo two > skip")
    same, mended, swapped, fewer = await asyncio.gather(
        *(client.run("reviewer@b", script, **repo.worktree) for script in scripts)
    )
    assert (same.outcome, same.verification.label) == ("completed", "no_new_failures")
    assert same.verification.reason == "1 test failed, as before the work began: known"
    assert mended.verification.label == "verified"
    assert (swapped.reason_code, fewer.reason_code) == ("tests_failed", "tests_failed")
    assert "No longer run: two" in fewer.reason


async def test_tests_may_be_added_and_must_pass_too(client, repo):
    declare(repo, UNIT | {"base_tests": ["./tests/", "tests/a.t", "tset", "**/x"]}, **GREEN)
    scripts = ("echo four true >> tests/a.t; echo five true > tests/d.t", "echo four false >> tests/a.t")
    good, bad = await asyncio.gather(*(client.run("reviewer@a", script, **repo.worktree) for script in scripts))
    ran = [(check.name, check.tests_run) for check in good.verification.checks]
    assert (good.verification.label, ran) == ("verified", [("unit", 5), ("old tests", 4)])
    assert "`base_tests` in .covey.toml names 'tset', which the commit does not have" in good.notices
    assert bad.reason_code == "tests_failed" and "passed before the work began" in bad.reason


async def test_tests_that_no_longer_run_are_named_and_wait_for_the_user(client, repo):
    declare(repo, UNIT, UNIT | {"name": "plain", "command": ["true"], "report": None}, **GREEN)
    deleting, skipping = await asyncio.gather(
        *(client.send("reviewer@a", script, **repo.worktree) for script in ("rm tests/b.t", "echo two > skip"))
    )
    asked = await until_asked(client, deleting)
    assert "unit: 1 test that ran on the base no longer runs: three; plain: it deletes 'tests/b.t'" in asked.text
    assert (await until_asked(client, skipping)).text.endswith("no longer runs: two")
    for task in (deleting, skipping):
        await client.cancel(task.task_id)
        ended = await client.wait(task.task_id)
        assert (ended.verification.label, list(ended.attention)) == ("needs_approval", [])


async def test_a_change_that_needs_an_old_test_changed_is_sent_back_or_approved(client, nodes, repo):
    declare(repo, UNIT, **GREEN)
    task = await client.send("reviewer@b", f"{CHANGE}\ntouch again", review="me", **repo.worktree)
    first = await until_asked(client, task)
    assert first.text.endswith("with 'tests/a.t' as before, 1 test would not pass: one")
    assert first.text in " ".join((await asyncio.to_thread(nodes[0].covey, "status")).stdout.split())
    decision = (await client.checks.decisions(task.task_id))[0]
    assert b"one is wrong" in await client.checks.output(decision.id, "old tests")

    tab = Tab(nodes[0])
    async with tab.session:
        await tab.get(await link_for(client))
        assert "a change to old tests" in await tab.page("")
        await tab.post("task/deny", id=task.task_id, request=first.request_id, comment="Why 2?")
    await until_task(client, task.task_id, lambda task: task.turns == 2 and task.attention)
    second = await until_asked(client, task)
    await client.approve(task.task_id, second.request_id)
    task = await client.wait(task.task_id)
    assert (task.outcome, task.verification.label, task.review.status) == ("completed", "verified", "approved")
    assert "# > Why 2?" in await client.output(task.task_id)
    assert await statuses(client, task) == [("rejected", "test_change_denied"), ("accepted", "")]
    assert any(notice.startswith("owner@a approved a change to old tests") for notice in task.notices)
    with pytest.raises(errors.WrongState):
        await client.deny(task.task_id, second.request_id, comment="Too late")


async def test_a_weakened_script_beside_the_reported_tests_waits_for_the_user(client, repo):
    declare(repo, UNIT | {"command": "sh run.sh && sh tests/more.sh"}, **GREEN | {"tests/more.sh": "test ! -e bad"})
    script = "touch bad; echo true > tests/more.sh; echo four true > tests/d.t"
    task = await client.send("reviewer@a", script, **repo.worktree)
    assert "tests/more.sh" in (await until_asked(client, task)).text
    await client.cancel(task.task_id)


async def test_no_words_in_its_output_excuse_an_exit_status_of_the_old_tests(client, repo):
    threshold = "test ! -e new || grep -q four tests/a.t || { echo Required coverage not reached; exit 1; }"
    declare(repo, UNIT | {"command": f"sh run.sh; {threshold}"}, **GREEN)
    task = await client.send("reviewer@a", "touch new; echo four true >> tests/a.t", **repo.worktree)
    assert "tests/a.t" in (await until_asked(client, task)).text
    await client.cancel(task.task_id)


async def test_work_on_a_base_that_cannot_be_tried_waits_for_the_user(client, repo):
    declare(repo, UNIT | {"setup": "test -e mended"}, **GREEN)
    task = await client.send("reviewer@a", "touch mended; echo two > skip", **repo.worktree)
    assert "could not be tried on the base" in (await until_asked(client, task)).text
    await client.cancel(task.task_id)


async def test_an_approval_covers_the_same_change_in_a_follow_up_and_no_other(client, repo):
    declare(repo, UNIT, **GREEN)
    task = await client.send("reviewer@a", CHANGE, **repo.worktree)
    asked = await until_asked(client, task)
    for _ in range(2):
        await client.approve(task.task_id, asked.request_id)
    await client.wait(task.task_id)
    same = await client.wait((await client.follow_up(task.task_id, "touch more")).task_id)
    assert same.verification.label == "verified"
    other = await client.follow_up(task.task_id, "sed -i 's/grep.*/true/' tests/a.t")
    await until_asked(client, other)
    await client.cancel(other.task_id)


async def test_rewriting_the_test_that_was_to_pass_goes_back_before_the_user_is_asked(client, repo):
    declare(repo, UNIT | {"attempts": 2, "tolerate_base_failures": True}, **RED)
    task = await client.send("reviewer@a", "echo known true > tests/c.t\ntrue", **repo.worktree)
    assert "would not pass: known" in (await until_asked(client, task)).text
    assert await statuses(client, task) == [("rejected", "old_tests_failed"), ("accepted", "")]
    await client.cancel(task.task_id)


async def test_a_parent_cannot_weaken_the_tests_for_its_child(client, repo):
    declare(repo, UNIT | {"command": ["sh tests/t.sh"], "report": None}, **{"tests/t.sh": "test -e mended"})
    weaken = "echo true > tests/t.sh; git -c user.name=a -c user.email=a@b commit -qam easier"
    await client.send(
        "reviewer@a",
        f"{weaken}; covey task send reviewer@b --worktree --id spared 'touch x'",
        task_id="sparing",
        **repo.worktree,
    )
    await client.wait("sparing")
    assert "with 'tests/t.sh' as before" in (await until_asked(client, await client.get("spared"))).text
    await client.cancel("spared")


async def test_tests_that_two_tasks_added_to_one_file_are_merged_without_a_question(client, repo):
    declare(repo, UNIT, **GREEN)
    sides = [await client.send("reviewer@a", f"echo {name} true >> tests/a.t", **repo.worktree) for name in "xy"]
    after = [side.task_id for side in sides]
    task = await client.run("reviewer@a", "sed -i '/^[<=>]/d' tests/a.t", after=after, **repo.worktree)
    assert (task.verification.label, task.verification.checks[0].tests_run) == ("verified", 5)


async def test_an_approved_change_lands_beside_a_failure_that_is_tolerated(client, repo):
    setup = "python3 -m venv --without-pip .venv"
    declare(repo, UNIT | {"tolerate_base_failures": True, "setup": setup}, **RED)
    task = await client.send("reviewer@a", f"{CHANGE}; rm tests/b.t", **repo.worktree)
    await client.approve(task.task_id, (await until_asked(client, task)).request_id)
    found = (await client.wait(task.task_id)).verification
    assert (found.label, found.checks[0].kept) == ("no_new_failures", True)
    repo.git("switch", "-qc", "worse")
    repo.commit({"tests/e.t": "fresh false\n"})
    repo.git("switch", "-q", "main")
    await client.landings.land(names := [task.task_id, "worse"], repository=repo.path, into="main")
    assert [entry.state for entry in (await client.landings.wait(names)).landings] == ["landed", "left_out"]
    assert repo.git("ls-tree", "--name-only", "main:tests").split() == ["a.t", "c.t"]


async def test_a_test_that_unfinished_work_has_hidden_is_missed_in_the_work_on_top(client, repo):
    declare(repo, UNIT, **GREEN)
    below = await client.run("reviewer@a", "echo two > skip; echo 2 > number", **repo.worktree)
    on_top = {"base": below.task_id, "after_any": [below.task_id], "repository": repo.path}
    task = await client.send("reviewer@a", "echo 1 > number", **on_top)
    assert (await until_asked(client, task)).text.endswith("no longer runs: two")
    await client.cancel(task.task_id)


@pytest.mark.parametrize("ending", ["sh run.sh; exit 137", "exit 1"])
async def test_a_run_on_the_base_that_did_not_finish_clears_no_task_and_is_made_again(client, repo, ending):
    cut_once = f'test -e skip || ! mkdir "$COVEY_CHECK_CACHE/once" || {{ rm tests/a.t; {ending}; }}; sh run.sh'
    declare(repo, UNIT | {"command": cut_once}, **GREEN)
    for why in ("nothing shows that all its tests still run", "no longer runs: two"):
        task = await client.send("reviewer@a", "echo two > skip", **repo.worktree)
        assert (await until_asked(client, task)).text.endswith(why)
        await client.cancel(task.task_id)


async def test_a_conflict_that_keeps_the_base_from_running_is_resolved_without_a_question(client, repo):
    declare(repo, UNIT | {"command": "! grep '^<' code && sh run.sh"}, **GREEN | {"code": ""})
    after = [(await client.send("reviewer@a", f"echo {name} > code", **repo.worktree)).task_id for name in "xy"]
    task = await client.run("reviewer@a", "sed -i '/^[<=>]/d' code", after=after, **repo.worktree)
    assert task.verification.label == "verified"


async def test_with_no_report_an_old_test_file_may_grow_or_change_but_not_shrink(client, repo):
    declare(repo, UNIT | {"command": ["sh -e tests/t.sh"], "report": None}, **{"tests/t.sh": "true\ntrue\n"})
    honest, fewer = [
        await client.send("reviewer@a", f"sed -i '{edit}' tests/t.sh", **repo.worktree)
        for edit in ("1s/$/ # Why./; 2a test -e answer", "2d")
    ]
    assert (await client.wait(honest.task_id)).verification.label == "verified"
    assert "it shortens 'tests/t.sh'" in (await until_asked(client, fewer)).text
    await client.cancel(fewer.task_id)
