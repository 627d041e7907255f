"""The ids under which a plan's tasks are stored: as written, or all as `PLAN/ID` if one of them was taken."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import TaskSpec
from covey.words import TASK
from covey_node.clock import Clock, in_stints
from covey_node.store.transaction import Reader
from covey_node.tasks import plan_records, specs
from covey_node.tasks.arrears import PAGE
from covey_node.tasks.plan_order import about

Bases = Mapping[str, Base | None]

_TAKEN = """SELECT 1 FROM json_each(?1) CROSS JOIN tasks WHERE scope = ?2 AND task_id = value AND plan_id IS NOT ?3
            UNION ALL SELECT 1 FROM json_each(?1) CROSS JOIN handed_tasks WHERE scope = ?2 AND task_id = value"""
_IS_MEMBER = "SELECT 1 FROM tasks WHERE scope = ? AND task_id = ? AND plan_id = ?"


async def prefix_for(
    db: Reader, clock: Clock, scope: str, plan_id: str, task_ids: Iterable[str], *, asked: bool = False
) -> str:
    """What goes before each id. The write that accepts the plan stores it, and from then on it stands."""
    if plan := plan_records.find(db, scope, plan_id):
        return plan.prefix
    rest, taken = iter(task_ids), list[object]([asked] * asked)

    def look() -> Iterator[None]:
        while not taken and (page := list(islice(rest, PAGE))):
            taken.extend(db.all(_TAKEN, json.dumps(page), scope, plan_id))
            yield

    await in_stints(clock, look())
    return f"{plan_id}/" if taken else ""


async def renamed(
    db: Reader, clock: Clock, scope: str, plan_id: str, prefix: str, written: dict[str, TaskSpec], bases: Bases
) -> tuple[dict[str, TaskSpec], Bases]:
    """Wherever a task names another, the plan's own comes first, also one that only an earlier revision had."""
    if not prefix:
        return written, bases
    names = {task_id: prefix + task_id for task_id in written}
    stored: dict[str, TaskSpec] = {}

    def name(given: str) -> str:
        if given not in names:
            names[given] = prefix + given if db.one(_IS_MEMBER, scope, prefix + given, plan_id) else given
        return names[given]

    def rename(task_id: str) -> None:
        with about(task_id):
            specs.check_word(f"another task has one of the plan's ids, and {prefix}ID", names[task_id])
        (spec := TaskSpec()).CopyFrom(written[task_id])
        spec.after[:], spec.after_any[:] = map(name, written[task_id].after), map(name, written[task_id].after_any)
        spec.follows = spec.follows and name(spec.follows)
        if (word := spec.base.removeprefix(TASK)) not in ("", task_id) and name(word) != word:
            if (base := bases.get(task_id)) and base.ref == spec.base:
                raise specs.both_ref_and_task(word)
            spec.base = TASK + name(word)
            specs.check_word("base", spec.base)
        stored[names[task_id]] = spec

    await in_stints(clock, map(rename, written))
    return stored, {names[task_id]: base for task_id, base in bases.items()}
