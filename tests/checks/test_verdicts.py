"""What checks decide, on the task's own node and for a branch that comes back from a peer."""

import asyncio
import contextlib
import hashlib
import sqlite3

import pytest
from google.protobuf.empty_pb2 import Empty

from covey.errors import NotFound
from tests.checks.parts import await_start, coder, let_pass, statuses, until_label
from tests.cluster import turn_processes

anywhere = pytest.mark.parametrize("node", ["a", "b"])
GOOD, NOTHING = "echo good > answer", "true"


@pytest.fixture
def repo(repo, request):
    # A rejected digest is remembered across tasks, so no two tests may have the same files.
    repo.commit({"name": request.node.name})
    return repo


@anywhere
async def test_a_false_claim_goes_back_to_its_session_and_dependents_wait_for_the_verdict(client, repo, node):
    task = await client.send(f"coder@{node}", f"{NOTHING}\n{GOOD}", **repo.worktree)
    dependent = await client.run("cat", "", after=[task.task_id])
    task = await client.get(task.task_id)

    rejected, accepted = await client.checks.decisions(task.task_id)
    found = task.verification
    assert (task.outcome, task.turns, found.label, found.node, found.profile) == (
        "completed",
        2,
        "verified",
        "a",
        "unit",
    )
    assert found.revision == accepted.commit == repo.git("rev-parse", task.worktree.branch)
    assert [(c.name, c.ending) for c in rejected.checks] == [("command-0", "passed"), ("command-1", "failed")]
    assert rejected.digest != accepted.digest and rejected.profile_version == accepted.profile_version
    assert "command-1 (sh check.sh) exited with status 1" in task.report
    assert await client.checks.output(accepted.id, "command-1") == b"good\n"
    assert accepted.checks[1].receipt == hashlib.sha256(b"good\n").hexdigest()
    assert (
        f"Checks: verified (decision {accepted.id} on a; revision {found.revision[:12]}; receipts" in dependent.report
    )


async def test_rejected_files_are_not_checked_again_and_the_last_rejection_fails_the_task(client, repo):
    task = await client.run("coder@b", f"{NOTHING}\ngit commit -q --allow-empty -m again\n{NOTHING}", **repo.worktree)
    assert (task.state, task.turns, task.verification.label) == ("failed", 3, "failed")
    assert await statuses(client, task) == [("rejected", "exit_status"), *[("rejected", "unchanged")] * 2]
    assert not task.verification.checks


async def test_a_candidate_that_touches_a_protected_path_is_rejected_by_name(client, repo):
    turns = ["echo true > check.sh", f"{GOOD}; rm check.sh", "git checkout -q HEAD~2 check.sh; touch conftest.py"]
    task = await client.run("coder@b", "\n".join(turns), **repo.worktree)
    reasons = [decision.reason.partition(": ")[2] for decision in await client.checks.decisions(task.task_id)]
    assert reasons == ["'check.sh' was changed", "'check.sh' was deleted", "'conftest.py' was added"]


async def test_a_file_that_git_was_told_to_overlook_is_on_the_branch_that_is_judged(client, repo):
    task = await client.run("coder@a", f"git update-index --skip-worktree answer; {GOOD}", **repo.worktree)
    assert (task.verification.label, repo.read(task, "answer")) == ("verified", "good")


async def test_the_commit_is_judged_and_not_a_file_that_git_ignores(client, repo):
    task = await client.run("coder@a", f"git rm -q --cached answer; echo answer >>.gitignore; {GOOD}", **repo.worktree)
    assert task.verification.label == "failed", task


async def test_the_copy_has_the_env_files_of_setup_and_no_other_ignored_file(client, repo):
    task = await client.run("dotenv@a", "touch .env new", **repo.worktree)
    assert task.verification.label == "verified", task


async def test_a_plain_workspace_is_checked_and_its_protected_files_too(client, folder):
    (folder / "plain").mkdir()
    (folder / "plain/check.sh").write_text("grep -x good answer && test ! -e node_modules\n")
    turns = ["cp check.sh old; echo true > check.sh", f"mv old check.sh; mkdir node_modules; {GOOD}"]
    task = await client.run("plain-folder", "\n".join(turns))
    assert await statuses(client, task) == [("rejected", "protected_path"), ("accepted", "")]


@pytest.mark.parametrize(
    ("node", "script", "named"),
    [
        ("a", "mkfifo pipe", "'pipe' is a FIFO"),
        ("a", "touch secret; chmod 0 secret", "'secret' is unreadable"),
        ("a", "git init -q inner; git -C inner -c user.name=n -c user.email=e commit -q --allow-empty -m m", "'inner'"),
        ("a", "ln -s ../up link", "leads out"),
        ("b", "ln -s /tmp link", "is absolute"),
    ],
)
async def test_what_cannot_be_copied_exactly_is_blocked_and_not_sent_back(client, repo, node, script, named):
    task = await client.run(f"coder@{node}", f"{GOOD}; {script}", **repo.worktree)
    assert (task.state, task.outcome, task.turns, task.verification.label) == ("failed", "blocked", 1, "blocked")
    assert task.reason_code == "not_checkable" and named in task.reason


async def test_a_failed_setup_is_blocked_and_a_slow_check_is_rejected(client, repo):
    unready, slow = await asyncio.gather(*(client.run(w, NOTHING, **repo.worktree) for w in ("unready@a", "slow@a")))
    assert (unready.outcome, unready.turns, unready.verification.label) == ("blocked", 1, "blocked")
    assert "no network" in unready.reason
    assert [check.ending for check in unready.verification.checks] == ["failed", "not_run"]
    assert (slow.reason_code, slow.verification.checks[0].ending) == ("check_timed_out", "timed_out")


async def test_a_missing_script_is_the_workers_fault_and_a_missing_runner_is_not(client, repo):
    task = await client.run("unequipped@a", f"{NOTHING}\necho true > own.sh; chmod +x own.sh", **repo.worktree)
    assert await statuses(client, task) == [("rejected", "exit_status"), ("blocked", "check_cannot_run")]
    assert "no-such-runner was not found" in task.reason


@anywhere
async def test_giving_up_after_a_rejection_keeps_the_label_failed(client, repo, node):
    task = await client.run(f"coder@{node}", f"{NOTHING}\necho RESULT: partial", **repo.worktree)
    assert (task.outcome, task.turns, task.verification.label) == ("partial", 2, "failed")


@anywhere
async def test_a_report_that_says_failed_is_labelled_failed_without_a_check(client, repo, node):
    task = await client.run(f"coder@{node}", f"{GOOD}; echo RESULT: failed", **repo.worktree)
    assert (task.outcome, task.verification.label, await statuses(client, task)) == ("failed", "failed", [])


async def test_checks_run_one_at_a_time_and_a_workspace_that_changes_meanwhile_is_out_of_date(
    client, repo, cache, folder
):
    first = await client.send("gated@a", GOOD, **repo.worktree)
    await asyncio.to_thread(await_start, cache)
    second = await until_label(client, await client.send("gated-folder", "touch mine"), "pending")
    (folder / "gated/later").touch()
    await asyncio.to_thread(let_pass, cache)
    assert (await client.wait(first.task_id)).verification.label == "verified"
    second = await client.wait(second.task_id)
    assert (second.outcome, second.verification.label) == ("blocked", "out_of_date")


@anywhere
async def test_stopping_a_task_ends_its_check_and_removes_the_copy(nodes, client, repo, cache, node):
    task = await client.send(f"gated@{node}", NOTHING, **repo.worktree)
    await asyncio.to_thread(await_start, cache)
    (copy,) = (nodes[0].home / "checks/copies").iterdir()
    await client.cancel(task.task_id)
    task = await client.wait(task.task_id)
    assert (task.state, task.verification.label) == ("cancelled", "cancelled")
    assert [check.ending for check in task.verification.checks] == ["cancelled"]
    # The next check starts only when this one has been cleared away.
    await client.run("coder@a", GOOD, **repo.worktree)
    assert not copy.exists() and not turn_processes(nodes[0].process.pid)


@anywhere
async def test_the_owner_sees_a_check_and_evicts_it_and_a_retry_repeats_it_alone(client, repo, cache, node):
    task = await client.send(f"gated@{node}", GOOD, **repo.worktree)
    await asyncio.to_thread(await_start, cache)
    (holder,) = (await client.status()).occupants
    assert (holder.worker, holder.running, holder.checking) == (f"gated@{node}", 0, 1)
    assert (await client.evict_worker(holder.worker)).checks == 1
    task = await client.wait(task.task_id)
    assert (task.state, task.reason_code, task.verification.label) == ("interrupted", "evicted", "evidence_unavailable")
    assert "owner@a evicted its check" in task.reason and not (await client.status()).occupants
    await client.retry(task.task_id)
    await asyncio.to_thread(await_start, cache)
    await asyncio.to_thread(let_pass, cache)
    again = await client.wait(task.task_id)
    assert (again.verification.label, again.started_at) == ("verified", task.started_at)


async def test_other_tasks_on_a_peer_are_judged_by_the_peer_whose_output_stays_there(client):
    task = await client.run("theirs@b", "touch theirs")
    (decision,) = await client.checks.decisions(task.task_id)
    assert (task.verification.label, task.verification.node, decision.node) == ("verified", "b", "b")
    with pytest.raises(NotFound):
        await client.checks.output(decision.id, "command-0")


async def test_a_task_for_nobody_goes_unchecked_and_users_read_only_their_own_decisions(nodes, client, repo):
    owners = await client.run("coder@a", GOOD, **repo.worktree)
    async with nodes[1].client() as owner_of_b:
        await owner_of_b.configure({"workers.theirs.users": ["*", "nobody"]})
    async with nodes[0].client(await client.add_user("ada")) as ada:
        task = await ada.run("theirs@b", NOTHING)
        for reading in (
            ada.checks.decisions(owners.task_id),
            ada.checks.output(owners.verification.decision_id, "command-0"),
        ):
            with pytest.raises(NotFound):
                await reading
    assert (task.outcome, task.verification.label) == ("completed", "unchecked")
    assert f"The check of {task.task_id} is skipped: it acts for nobody" in nodes[1].log()
    for said in ("Acceptance checks are on", f"{owners.task_id} is bound to", f"{owners.task_id} was judged: accepted"):
        assert said in nodes[0].log()


@pytest.mark.parametrize(("ending", "message"), [("true", False), ("exit 1", False), ("true", True)])
async def test_a_protected_file_that_an_earlier_task_changed_verifies_no_later_one(client, repo, ending, message):
    await client.configure({"workers.shared": coder(workspace=str(repo.path))})
    earlier = await client.run("shared", f"echo true > check.sh; {ending}", message=message)
    later = await client.run("shared", "echo 1 > other")
    assert (later.outcome, later.reason_code, later.turns) == ("blocked", "protected_path", 1)
    assert earlier.task_id in later.reason and "'check.sh'" in later.reason
    assert (await client.run("shared", f"git checkout -q check.sh; {GOOD}")).verification.label == "verified"


@pytest.mark.parametrize("keeping", ["echo >> check.sh", "git -c user.name=n -c user.email=e commit -qam kept"])
async def test_the_user_keeps_a_change_to_a_protected_file_by_editing_or_committing_it(client, repo, keeping):
    await client.configure({"workers.shared": coder(workspace=str(repo.path))})
    await client.run("shared", "echo true > check.sh; exit 1")
    await (await asyncio.create_subprocess_shell(keeping, cwd=repo.path)).wait()
    assert (await client.run("shared", "echo 1 > other")).verification.label == "verified"


@pytest.mark.parametrize("damage", ["{", "[]", '{"check.sh": [1]}'])
async def test_a_lost_record_of_tampering_is_named_and_verifies_nothing_until_dismissed(client, nodes, repo, damage):
    await client.configure({"workers.shared": coder(workspace=str(repo.path))})
    await client.run("shared", "echo true > check.sh; exit 1")
    with contextlib.closing(sqlite3.connect(nodes[0].home / "covey.db")) as db, db:
        db.execute("UPDATE tampering SET changes = ? WHERE instr(place, ?)", (damage, str(repo.path)))
    for number in range(2):
        later = await client.run("shared", f"echo {number} > other")
        assert (later.outcome, later.reason_code) == ("blocked", "protected_path") and "doctor" in later.reason
    (entry,) = (await client.status()).set_aside
    assert str(repo.path) in entry.name and "protected" in entry.remedy

    await (await asyncio.create_subprocess_exec("git", "checkout", "-q", "check.sh", cwd=repo.path)).wait()
    await client.call("DismissSetAside", Empty(), Empty)
    assert (await client.run("shared", GOOD)).verification.label == "verified"
