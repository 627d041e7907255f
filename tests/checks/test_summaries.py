"""A turn that mends what a check rejected adds to the summary of the work, and does not replace it."""

import pytest

from covey_node.tasks.digest import MAX_SUMMARY_CHARS

GOOD = "echo good > answer"
WORK = r"printf 'SUMMARY: Wrote the parser.\nEVIDENCE:\n- file: parser.py\n- test: unit (failed)\nNEXT:\n- docs\n'"


@pytest.fixture
def repo(repo, request):
    # A rejected digest is remembered across tasks, so no two tests may have the same files.
    repo.commit({"name": request.node.name})
    return repo


def says(text):
    """Under a label, since the scripted coder also prints what it was told."""
    return rf"printf '\nSUMMARY: {text}\n'"


@pytest.mark.parametrize("node", "ab")
async def test_the_summary_and_the_handoff_tell_of_the_work_and_of_its_repair(client, repo, node):
    repair = says(r"second look done\nEVIDENCE:\n- test: unit (passed)\n- file: answer")
    task = await client.run(f"coder@{node}", f"{WORK}\n{GOOD}; {repair}", **repo.worktree)
    assert (task.outcome, task.turns) == ("completed", 2)
    assert task.summary == "Wrote the parser.\n\nAfter it was sent back: second look done"
    assert [(e.text, e.result) for e in task.evidence] == [("parser.py", ""), ("unit", "passed"), ("answer", "")]
    assert task.open_points == ["docs"]
    told = (await client.run("cat", "", after=[task.task_id])).report
    assert "Summary: Wrote the parser. After it was sent back: second look done" in told and "parser.py" in told


async def test_a_worker_that_gives_up_says_why_first(client, repo):
    task = await client.run("coder@a", f"{WORK}\n{says('I cannot.')}; echo RESULT: blocked", **repo.worktree)
    assert (task.outcome, task.summary) == ("blocked", "I cannot.\n\nBefore it was sent back: Wrote the parser.")


async def test_long_repairs_push_out_neither_the_work_nor_the_last_of_them(client, repo):
    turns = [says("w" * 1900), f"touch more; {says('x' * 1900)}", f"{GOOD}; {says('y' * 1900)}"]
    summary = (await client.run("coder@a", "\n".join(turns), **repo.worktree)).summary
    assert summary.startswith("w" * 1300) and "y" * 500 in summary and len(summary) <= MAX_SUMMARY_CHARS
