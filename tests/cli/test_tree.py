"""The drawing of children and dependencies."""

from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import TaskTree
from covey_node.cli.text import render
from covey_node.cli.views.tree import tree_view


def task(task_id, **fields):
    return Task(task_id=task_id, **{"state": "queued", "worker": "w", "node": "a", "origin": "a"} | fields)


def drawn(*tasks, **fields):
    return [render(line) for line in tree_view(TaskTree(tasks=tasks, **fields))]


def test_a_task_hangs_from_its_parent_or_from_its_last_dependency():
    assert drawn(
        task("join", after=["left", "top"]),
        task("top", node="b"),
        task("left", after=["top"]),
        task("child", parent_id="top", origin="b", depth=1, requirement={"state": "pending"}),
        task("tidy", after_any=["top"]),
    ) == [
        "top         queued  w@b",
        "├─ child    queued  w@a  required: pending",
        "├▸ left     queued  w@a",
        "│  └▸ join  queued  w@a  after left, top",
        "└▸ tidy     queued  w@a  after any ending of top",
        "",
        "0 of 5 tasks completed, 5 queued",
    ]


def test_a_tree_counts_outcomes_and_on_a_terminal_wraps_what_came_of_code_between_its_rails():
    ended = {"state": "completed", "started_at": 1, "worktree": {"branch": "covey/x", "commit": "c", "omitted": "big"}}
    tasks = [
        task("top", outcome="completed", verification={"reason": "a has no profile at all"}, **ended),
        task("next", after=["top"], outcome="partial", summary="half", verification={"label": "failed"}, **ended),
    ]
    assert "\n".join(render(line, columns=44) for line in tree_view(TaskTree(tasks=tasks))).split("\n") == [
        "top      completed           w@a",
        "│ covey/x · unchecked: a has no profile at",
        "│ all · not on the branch: big",
        "└▸ next  completed: partial  w@a  half",
        "     covey/x · failed · not on the branch:",
        "     big",
        "",
        "1 of 2 tasks completed (1 unchecked), 1 partial",
    ]


def test_a_row_names_what_was_left_off_the_branch_on_purpose():
    notices = ["it ran for nobody", "not on the branch: 'dump.bin' is too large"]
    row, *_ = drawn(task("x", state="failed", started_at=1, worktree={"branch": "covey/x"}, notices=notices))
    assert row.endswith("unchecked: it ended before any check · not on the branch: 'dump.bin' is too large")


def test_a_long_chain_is_drawn_whole_and_stays_on_the_screen():
    lines = drawn(*(task(f"t{n}", after=[f"t{n - 1}"] if n else []) for n in range(2000)))
    assert len(lines) == 2002
    assert lines[1999].split() == ["⋯", "t1999", "queued", "w@a", "after", "t1998"]
    assert max(map(len, lines)) < 80


def test_one_id_at_two_origins_is_two_tasks():
    lines = drawn(task("x", node="b"), task("x", parent_id="x", origin="b", node="b", depth=1))
    assert [line.split("  ")[0] for line in lines[:2]] == ["x", "└─ x"]


def test_a_tree_says_what_it_lacks():
    text = "\n".join(drawn(task("x", parent_id="gone", depth=2), unreachable=["c"], truncated=True))
    assert text.startswith("x  queued")
    assert "no answer from c" in text
    assert "A tree holds 2,000 tasks" in text
