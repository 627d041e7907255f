"""One request, done several times."""

import asyncio
import json

import pytest

from covey import errors
from covey.plans import parse_plan
from covey.v1.tool_pb2 import CallToolRequest, ToolAnswer
from tests.checks.parts import declare
from tests.checks.test_old_tests import CHANGE, GREEN, UNIT
from tests.cluster import until, until_task
from tests.dashboard.browser import Tab, link_for
from tests.landing.kit import FILES, App, until_entry, work
from tests.reviews.parts import UNLESS_GOOD, WORKERS, until_asked


def by_number(*scripts):
    """A prompt that does something else in each candidate."""
    cases = " ".join(f"*.{number}) {script};;" for number, script in enumerate(scripts, 1))
    return f"case $COVEY_TASK_ID in {cases} esac"


def verdicts(task):
    return [each.verdict for each in task.candidates]


async def checkouts_come_to(client, task, kept):
    """Nothing tells of a removal."""
    async with asyncio.timeout(60):
        while True:
            listed = {each.name for each in (await client.worktrees.list()).checkouts if task.task_id in each.task_id}
            if listed == {each.worktree.branch.removeprefix("covey/") for each in kept}:
                return
            await asyncio.sleep(0.1)


async def test_the_smallest_change_that_passes_becomes_the_tasks_result(client, nodes, repo):
    winner = "echo good > answer; seq 5000; touch $COVEY_SESSION_DIR/won"
    prompt = by_number("seq 9 > answer", "echo bad > answer", "true", winner)
    task = await client.run("checked", prompt, best_of=4, repository=repo.path)

    assert verdicts(task) == ["passed", "failed", "unchanged", "chosen"]
    assert sorted(each.node for each in task.candidates) == ["a", "a", "b", "b"]
    assert (task.outcome, task.verification.label, task.node) == ("completed", "verified", task.candidates[3].node)
    assert (task.worktree.base, task.worktree.commit) == (repo.git("rev-parse", "HEAD"), task.candidates[3].commit)
    assert task.usage.duration_s == pytest.approx(sum(each.usage.duration_s for each in task.candidates))
    assert (await client.output(task.task_id)).split() == [str(number) for number in range(1, 5001)]
    assert repo.git("branch", "--format=%(refname:short)").split() == [task.worktree.branch, "main"]
    assert [decision.status for decision in await client.checks.decisions(task.task_id)] == ["accepted"]
    assert task.candidates[1].task_id in nodes[0].covey("task", "show", task.task_id).stdout
    await checkouts_come_to(client, task, [task])
    assert b"+9" in await client.worktrees.diff(task.candidates[0].task_id)

    later = await client.follow_up(task.task_id, "ls $COVEY_SESSION_DIR/won && cp answer again")
    after = await client.run("plain", "cp answer stacked", after=[task.task_id], **repo.worktree)
    later = await client.wait(later.task_id)
    assert (later.follows, later.worktree.branch) == (task.task_id, task.worktree.branch)
    assert (repo.read(later, "again"), repo.read(after, "stacked")) == ("good", "good")


async def test_none_passing_is_a_failure_that_shows_all_and_a_retry_starts_anew(client, repo):
    prompt = "case $COVEY_TASK_ID in *-1.1) exit 7;; *-1.2) echo RESULT: blocked;; *) date > x;; esac"
    task = await client.run("shell@b", prompt, best_of=2, repository=repo.path)
    assert (task.state, task.reason_code, verdicts(task)) == ("failed", "no_candidate", ["failed"] * 2)
    assert (task.worker, task.node) == ("best-of-2", "a")
    assert "1 on b: the command exited with status 7; 2 on b: " in task.reason
    sessions = {(await client.get(each.task_id)).session for each in task.candidates}
    assert len(sessions - {"main"}) == 2
    with pytest.raises(errors.WrongState, match="has chosen no candidate"):
        await client.follow_up(task.task_id, "true")
    await checkouts_come_to(client, task, [])

    await client.retry(task.task_id)
    task = await client.wait(task.task_id)
    assert (verdicts(task), task.worker, task.node) == (["chosen", "passed"], "shell", "b")


async def test_a_plans_retry_gives_candidates_that_timed_out_the_new_limit(client, repo):
    prompt = "case $COVEY_TASK_ID in *-1.?) sleep 600;; *) sleep .2; date > x;; esac"
    plan = f"tasks: {{slow: {{worker: plain@a, prompt: '{prompt}', best_of: 2, timeout: 0.1}}}}"
    await client.send_plan(parse_plan(plan, default_id="hurried"), repository=repo.path)
    assert (await client.plans.wait("hurried")).rows[0].needs.action == "covey task retry slow --timeout SPAN"
    await client.plans.retry("hurried", timeout_s=600)
    assert (await client.plans.wait("hurried")).succeeded


async def test_a_winner_on_a_peer_gives_its_namesake_here_no_closing_turn(client, repo):
    await client.run("closer@b", by_number("date > x", "exit 1"), best_of=2, repository=repo.path)
    await client.run("closer@a", "true", task_id="closed")

    async def closings():
        return [each.title for each in (await client.list_tasks(worker="closer")).tasks if each.kind == "closing"]

    assert await until(client, closings) == ["Closing turn after closed"]


@pytest.mark.parametrize(
    ("comparing", "expected"),
    [("approve candidate 3", ["passed", "passed", "chosen"]), ("approve", ["rejected", "chosen", "passed"])],
)
async def test_the_reviewer_chooses_and_approves_one_commit(client, repo, comparing, expected):
    verdict = "$(grep -q good answer && echo approve || echo changes)"
    repo.commit(
        {"review.sh": f"case $COVEY_TASK_ID in *.0) echo VERDICT: {comparing};; *) echo VERDICT: {verdict};; esac"}
    )
    prompt = by_number("echo meh > answer", "(echo good; seq 2) > answer", "(echo good; seq 4) > answer")
    task = await client.run("plain@a", prompt, best_of=3, review="reviewer@a", repository=repo.path)
    assert (task.outcome, verdicts(task)) == ("completed", expected)
    assert (task.review.status, task.review.commit) == ("approved", task.worktree.commit)


async def test_a_retry_after_no_verdict_keeps_the_candidates_and_rounds_are_bounded(client, repo):
    repo.commit({"review.sh": "case $COVEY_TASK_ID in *review-2.*) echo VERDICT: changes;; *) echo Hm;; esac"})
    first = await client.run("plain@a", by_number("date >> x"), best_of=2, review="reviewer@a", repository=repo.path)
    assert (first.state, first.reason_code) == ("interrupted", "no_verdict")
    await client.retry(first.task_id)
    task = await client.wait(first.task_id)
    assert (task.reason_code, verdicts(task), task.review.rounds) == ("review_rejected", ["rejected", "unchanged"], 2)
    assert task.candidates[0].task_id == first.candidates[0].task_id
    assert (await client.get(task.candidates[0].task_id)).attempt == 2


async def test_the_best_of_the_rejected_goes_back_to_its_session_and_follow_ups_are_reviewed(client, repo):
    repo.commit({"review.sh": UNLESS_GOOD})
    repair = 'grep -q "Make it goo[d]" $COVEY_CONTEXT_FILE && ls $COVEY_SESSION_DIR/mine && echo good > answer'
    work = "touch $COVEY_SESSION_DIR/mine; echo meh > answer; echo SUMMARY: The work"
    prompt = by_number("seq 9 > answer", f"{repair} && echo SUMMARY: The repair || {{ {work}; }}")
    task = await client.run("checked@b", prompt, best_of=2, review="reviewer@a", repository=repo.path)
    assert (task.outcome, verdicts(task), task.review.rounds) == ("completed", ["rejected", "chosen"], 2)
    assert (task.review.commit, task.verification.label) == (task.worktree.commit, "verified")
    assert task.summary == "The work\n\nAfter it was sent back: The repair"

    for followed in (task.task_id, task.candidates[1].task_id):
        later = await client.follow_up(followed, "ls $COVEY_SESSION_DIR/mine && date +%N >> more")
        later = await client.wait(later.task_id)
        assert (later.node, later.review.status, later.review.commit) == ("b", "approved", later.worktree.commit)
        assert later.worktree.commit != task.worktree.commit


async def test_the_user_sends_back_and_chooses_among_the_candidates_of_a_stacked_plan_task(client, nodes, repo):
    prompt = by_number("date > x", "cat below >> y")
    plan = f"""tasks:
      below: {{worker: plain@b, prompt: seq 9 > below, worktree: true}}
      mine: {{worker: plain, prompt: '{prompt}', best_of: 2, review: me, after: [below]}}"""
    await client.send_plan(parse_plan(plan, default_id="choice"), repository=repo.path)
    await until_asked(client, "mine")
    _, larger = (await client.get("mine")).attention
    async with (tab := Tab(nodes[0])).session:
        await tab.get(await link_for(client))
        assert "9 insertions" in await tab.page("task", id="mine")
    await client.deny("mine", larger.request_id, comment="Twice")
    _, larger = (await until_task(client, "mine", lambda task: task.attention)).attention
    await client.approve("mine", larger.request_id)
    task = await client.wait("mine")
    assert (verdicts(task), task.review.status) == (["passed", "chosen"], "approved")
    assert repo.read(task, "y").split() == list("123456789") * 2


async def test_the_task_fails_when_a_recheck_leaves_its_user_nothing_to_choose(client, repo):
    declare(repo, {"name": "once", "command": ['test ! -e x || mkdir "$COVEY_CHECK_CACHE/passed"']})
    task = await client.send("plain@a", by_number("touch x", "exit 1"), best_of=2, review="me", repository=repo.path)
    await until_asked(client, task.task_id)
    await client.checks.recheck(f"{task.task_id}.candidate-1.1")
    task = await client.wait(task.task_id)
    assert (task.state, task.reason_code, verdicts(task)) == ("failed", "no_candidate", ["failed"] * 2)
    assert (task.review.status, list(task.attention)) == ("no_verdict", [])


async def test_cancelling_stops_every_candidate_and_a_retry_does_not_settle_for_the_quickest(client, repo):
    prompt = "case $COVEY_TASK_ID in *-1.[23]) sleep 600;; *-2.2) seq 1 > x;; *) seq 2 > x;; esac"
    task = await client.send("plain", prompt, best_of=3, repository=repo.path)
    await until_task(client, task.task_id, lambda task: "passed" in verdicts(task))
    await client.cancel(task.task_id)
    task = await until_task(client, task.task_id, lambda task: "pending" not in verdicts(task))
    assert {(await client.get(each.task_id)).state for each in (task, *task.candidates[1:])} == {"cancelled"}
    await checkouts_come_to(client, task, [])
    await client.retry(task.task_id)
    assert verdicts(await client.wait(task.task_id)) == ["passed", "chosen", "passed"]


async def test_the_task_shows_what_its_candidates_and_its_reviewer_ask(client, nodes, repo):
    for worker, options, asking in (
        ("asks@b", {"best_of": 2}, "candidate"),
        ("plain@b", {"review": "asks@b"}, "review"),
    ):
        task = await client.send(worker, "date > x", repository=repo.path, **options)
        request = await until_asked(client, task.task_id)
        assert request.kind == "approval" and request.task_id.startswith(f"{task.task_id}.{asking}-")
        assert nodes[0].covey("task", "approve", task.task_id, "--request", request.request_id).returncode == 0
        await until_task(client, task.task_id, lambda task, request=request: request not in task.attention)
        await client.cancel(task.task_id)
        assert not (await client.wait(task.task_id)).attention


async def test_a_candidates_change_to_an_old_test_is_approved_through_the_task(client, nodes, repo):
    declare(repo, UNIT, **GREEN)
    task = await client.send("plain@b", by_number(CHANGE, "exit 1"), best_of=2, repository=repo.path)
    request = await until_asked(client, task.task_id)
    assert request.task_id == f"{task.task_id}.candidate-1.1" and "old tests" in request.text
    assert nodes[0].covey("task", "approve", task.task_id).returncode == 0
    task = await client.wait(task.task_id)
    assert (task.outcome, verdicts(task), task.worktree.commit) == (
        "completed",
        ["chosen", "failed"],
        request.request_id,
    )


async def test_an_agents_tool_asks_for_candidates_and_a_review(client, repo):
    given = {
        "worker": "plain@a",
        "prompt": by_number("date > x"),
        "task_id": "tool",
        "best_of": 2,
        "review": "reviewer@a",
    }
    call = CallToolRequest(
        name="delegate", arguments_json=json.dumps(given), base=await client.worktrees.offer(repo.path)
    )
    await client.call("CallTool", call, ToolAnswer)
    task = await client.wait("tool")
    assert (verdicts(task), task.review.status) == (["chosen", "unchanged"], "approved")


async def test_a_landing_is_repaired_in_the_winners_session_and_reviewed_again(client, tmp_path):
    app = App(tmp_path / "app", FILES | {"review.sh": "echo VERDICT: approve\n"})
    prompt = work(by_number("touch bad", "echo theirs >> list"), "Add theirs", "sed -i '/^[<=>]/d' list")
    sent = await client.send("author", prompt, best_of=2, review="me", land=True, repository=app.path)
    first = await until_asked(client, sent.task_id)
    app.commit({"list": "start\nmine\n"})
    await client.approve(sent.task_id, first.request_id)

    entry = await until_entry(client, sent.task_id, lambda entry: entry.rounds)
    second = await until_asked(client, entry.task_id)
    assert second.request_id != first.request_id and app.git("show", "main:list").split() == ["start", "mine"]
    await client.approve(entry.task_id, second.request_id)
    await client.landings.wait([sent.task_id])
    assert (app.path / "list").read_text().split() == ["start", "mine", "theirs"]
    assert [each.name for each in (await client.landings.list()).landings] == [sent.task_id]
    assert (app.git("log", "-1", "--format=%s"), app.git("branch")) == ("Add theirs", "* main")
    await checkouts_come_to(client, sent, [])


@pytest.mark.parametrize("options", [{"best_of": 17}, {"best_of": 2, "context": "talk"}])
async def test_a_request_that_cannot_have_candidates_is_refused(client, repo, options):
    with pytest.raises(errors.InvalidArgument):
        await client.send("plain", "true", repository=repo.path, **options)


@pytest.mark.parametrize("count", ["17", "yes", "2.5"])
def test_a_plan_file_says_what_count_it_takes(count):
    with pytest.raises(errors.InvalidArgument, match="best_of must be a whole number up to 16"):
        parse_plan(f"tasks: {{one: {{worker: plain, prompt: x, best_of: {count}}}}}", default_id="count")


async def test_the_best_of_one_is_a_plain_worktree_task(client, repo):
    task = await client.run("plain@a", "echo once > answer", best_of=1, repository=repo.path)
    assert (repo.read(task, "answer"), verdicts(task)) == ("once", [])


async def test_a_killed_origin_repeats_no_candidate(cluster, repo, tmp_path):
    workers = {"plain": WORKERS["plain"] | {"sandbox": "off"}}
    a, _ = cluster.mesh(a={"workers": workers}, b={"workers": workers})
    prompt = f"echo begun | tee -a {tmp_path}/runs x; until [ -e {tmp_path}/go ]; do sleep .05; done"
    async with a.client() as client:
        task = await client.send("plain", prompt, best_of=2, repository=repo.path)
        for each in (await until_task(client, task.task_id, lambda task: task.candidates)).candidates:
            await until_task(client, each.task_id, lambda task: task.report)
        await a.restart()
        (tmp_path / "go").touch()
        task = await client.wait(task.task_id)
    assert {each.node: each.verdict for each in task.candidates} == {"a": "failed", "b": "chosen"}
    assert (task.outcome, (tmp_path / "runs").read_text()) == ("completed", "begun\n" * 2)
