"""Draws tasks under the parent that sent them, or under the task that they come after."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from covey import endings
from covey.limits import MAX_TREE_TASKS
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import TaskTree
from covey_node.cli.text import Cell, Line, Styled, dim, some, table, with_asides
from covey_node.cli.views.coding import code_aside
from covey_node.cli.views.task import place, standing

# A long chain would otherwise walk off the screen, and its drawing grow with the square of its length.
_MAX_LEVELS = 8
_TOP = -1


def tree_view(tree: TaskTree) -> list[Line]:
    tasks = list(tree.tasks)
    rows: list[Sequence[Line]] = []
    asides: list[list[Cell]] = []
    for stem, rails, task, drawn_after in _walk(tasks):
        asides.append(code_aside(task, rails))
        detail = Styled(_detail(task, drawn_after), "dim", elastic=True)
        rows.append(([dim(stem), task.task_id], standing(task), place(task), detail))
    lines = [*with_asides(table(rows), asides), "", endings.tally(tasks)]
    if tree.unreachable:
        lines.append(Styled(f"Tasks may be missing: no answer from {some(tree.unreachable)}.", "yellow"))
    if tree.truncated:
        limit = f"A tree holds {MAX_TREE_TASKS:,} tasks; `covey task list --all` has the rest."
        lines.append(Styled(limit, "yellow"))
    return lines


def _detail(task: Task, drawn_after: str) -> str:
    parts = []
    if task.requirement.state:
        parts.append(f"required: {'waived' if task.requirement.waived_by else task.requirement.state}")
    if task.after and (list(task.after) != [drawn_after] or task.after_any):
        parts.append(f"after {some(task.after, 4)}")
    if task.after_any:
        parts.append(f"after any ending of {some(task.after_any, 4)}")
    if not endings.succeeded(task) and (why := task.reason or (task.outcome and task.summary)):
        parts.append(why)
    return " · ".join(parts)


def _branches(tasks: Sequence[Task]) -> dict[int, list[tuple[int, bool]]]:
    """For each task's position, those drawn under it, and whether they are dependents or children."""
    # An id is unique only at its origin, which is also where its dependencies are and its parent runs.
    at_origin = {(task.origin, task.task_id): position for position, task in enumerate(tasks)}
    at_executor = {(task.node, task.task_id, task.depth): position for position, task in enumerate(tasks)}
    needs: dict[int, list[int]] = {}
    for position, task in enumerate(tasks):
        found = (at_origin.get((task.origin, other)) for other in (*task.after, *task.after_any))
        needs[position] = [n for n in found if n is not None and tasks[n].parent_id == task.parent_id]
    stage: dict[int, int] = {}
    for position in TopologicalSorter(needs).static_order():
        stage[position] = max((stage[n] + 1 for n in needs[position]), default=0)
    branches: dict[int, list[tuple[int, bool]]] = defaultdict(list)
    for position, task in sorted(enumerate(tasks), key=lambda entry: bool(needs[entry[0]])):
        if needs[position]:
            branches[max(needs[position], key=lambda n: (stage[n], n))].append((position, True))
        else:
            parent = at_executor.get((task.origin, task.parent_id, task.depth - 1), _TOP)
            branches[parent].append((position, False))
    return branches


def _walk(tasks: Sequence[Task]) -> Iterator[tuple[str, str, Task, str]]:
    """Each task in drawing order, with its stem, the rails below it, and the dependency that the stem stands for."""
    branches = _branches(tasks)
    stack = [(position, "", "", "") for position, _ in reversed(branches[_TOP])]
    while stack:
        position, stem, margin, drawn_after = stack.pop()
        task = tasks[position]
        too_deep = len(margin) >= 3 * _MAX_LEVELS
        yield stem, margin + ("│ " if branches[position] and not too_deep else "  "), task, drawn_after
        for from_end, (below, is_dependent) in enumerate(reversed(branches[position])):
            if too_deep:
                stack.append((below, margin + "⋯  ", margin, ""))
            else:
                fork = ("├" if from_end else "└") + ("▸ " if is_dependent else "─ ")
                rail = "│  " if from_end else "   "
                stack.append((below, margin + fork, margin + rail, task.task_id if is_dependent else ""))
