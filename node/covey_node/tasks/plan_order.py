"""Checks a plan as it is written, and puts its tasks in order.

All that can be refused without a node belongs here, since `covey plan check` calls it too.
"""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator

from covey.errors import CoveyError, DependencyCycle, InvalidArgument, LimitExceeded
from covey.limits import MAX_PLAN_DEPENDENCIES, MAX_PLAN_TASKS
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import SendPlanRequest
from covey.words import TASK
from covey_node.tasks import specs


def check(plan: SendPlanRequest) -> None:
    deque(ordering(plan, {}), maxlen=0)


def ordering(plan: SendPlanRequest, ordered: dict[str, TaskSpec]) -> Iterator[None]:
    """Fills `ordered` with each task after those that it needs, else as written. It may be paused at each task."""
    if not (plan.plan_id and (plan.tasks or plan.revise)):
        raise InvalidArgument("a plan needs an id and at least one task")
    specs.check_word("plan_id", plan.plan_id)
    if len(plan.tasks) > MAX_PLAN_TASKS:
        raise LimitExceeded(f"a plan may have {MAX_PLAN_TASKS:,} tasks", limit="max_plan_tasks")
    written: dict[str, TaskSpec] = {}
    need_count = 0
    for planned in plan.tasks:
        if planned.task_id in written:
            raise InvalidArgument(f"the plan has two tasks with the id {planned.task_id}")
        with about(planned.task_id):
            specs.check(planned.task_id, planned.spec)
        written[planned.task_id] = spec = planned.spec
        if (need_count := need_count + len(spec.after) + len(spec.after_any)) > MAX_PLAN_DEPENDENCIES:
            raise LimitExceeded(
                f"a plan may have {MAX_PLAN_DEPENDENCIES:,} dependencies in all",
                "Put one task between two wide stages, or send the plan in parts.",
                limit="max_plan_dependencies",
            )
        yield
    unplaced_needs, dependents = dict.fromkeys(written, 0), defaultdict[str, list[str]](list)
    for task_id, spec in written.items():
        with about(task_id):
            for need in _before(task_id, spec):
                if need in written:
                    unplaced_needs[task_id] += 1
                    dependents[need].append(task_id)
                else:
                    specs.check_word("the dependency", need)
        yield
    ready = deque(task_id for task_id, count in unplaced_needs.items() if not count)
    while ready:
        task_id = ready.popleft()
        ordered[task_id] = written.pop(task_id)
        for dependent in dependents.pop(task_id, ()):
            unplaced_needs[dependent] -= 1
            if not unplaced_needs[dependent]:
                ready.append(dependent)
        yield
    if written:
        yield from _refuse_cycle(written)


def needs_of(spec: TaskSpec) -> list[str]:
    return [*spec.after, *spec.after_any, *filter(None, [spec.follows])]


def _before(task_id: str, spec: TaskSpec) -> list[str]:
    """Its base is among them, though that may prove to be a ref."""
    return [*needs_of(spec), *{spec.base.removeprefix(TASK)} - {"", task_id}]


@contextlib.contextmanager
def about(task_id: str) -> Iterator[None]:
    try:
        yield
    except CoveyError as error:
        error.message = f"in the plan's task {task_id[:200]}: {error.message}"
        raise


def _refuse_cycle(stuck: dict[str, TaskSpec]) -> Iterator[None]:
    """Each of them needs another of them, so any walk comes back on itself."""
    steps: dict[str, int] = {}
    task_id = next(iter(stuck))
    while task_id not in steps:
        steps[task_id] = len(steps)
        task_id = next(need for need in _before(task_id, stuck[task_id]) if need in stuck)
        yield
    ring = [task_id, *reversed(list(steps)[steps[task_id] :])]
    raise DependencyCycle(f"these tasks wait for each other: {' -> '.join(ring)}")
