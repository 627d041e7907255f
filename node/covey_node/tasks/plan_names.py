"""The ids under which a plan's tasks are stored: as written, or as `PLAN/ID` where one was taken."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import TaskSpec
from covey.words import TASK
from covey_node.clock import Clock, in_stints
from covey_node.store.transaction import Reader
from covey_node.tasks import plan_records, specs
from covey_node.tasks.arrears import PAGE
from covey_node.tasks.plan_order import about

Bases = Mapping[str, Base | None]

_TAKEN = """SELECT value FROM json_each(?1)
            WHERE EXISTS (SELECT 1 FROM tasks WHERE scope = ?2 AND task_id = value AND plan_id IS NOT ?3)
            OR EXISTS (SELECT 1 FROM handed_tasks WHERE scope = ?2 AND task_id = value)
            OR EXISTS (SELECT 1 FROM tasks WHERE scope = ?2 AND task_id = ?3 || '/' || value AND +plan_id = ?3)"""
_IS_MEMBER = "SELECT 1 FROM tasks WHERE scope = ? AND task_id = ? AND plan_id = ?"
_HAS_PREFIXED = "SELECT 1 FROM tasks WHERE scope = ? AND task_id > ? AND task_id < ? AND +plan_id = ?"


class Naming(NamedTuple):
    # What goes before each id. The write that accepts the plan stores it, and from then on it stands.
    prefix: str
    # In a plan that has none: the ids that were taken when a revision added them.
    late: frozenset[str] = frozenset()

    def of(self, plan_id: str, task_id: str) -> str:
        return f"{plan_id}/{task_id}" if self.prefix or task_id in self.late else task_id


async def naming_for(
    db: Reader,
    clock: Clock,
    scope: str,
    plan_id: str,
    written: Mapping[str, TaskSpec],
    *,
    asked: bool = False,
    is_handed_over: bool = False,
) -> Naming:
    """The sender of a plan that is handed over finds its tasks by one prefix, so none of those is renamed alone."""
    if (plan := plan_records.find(db, scope, plan_id)) and (plan.prefix or is_handed_over):
        return Naming(plan.prefix)
    taken = set[str]()

    def look(ids: Iterator[str]) -> Iterator[None]:
        while page := list(islice(ids, PAGE)):
            taken.update(db.column(_TAKEN, json.dumps(page), scope, plan_id))
            yield

    await in_stints(clock, look(iter(written)))
    if plan:
        return Naming("", frozenset(task_id for task_id in taken if f"{plan_id}/{task_id}" not in written))
    return Naming(f"{plan_id}/" if taken or asked else "")


async def renamed(
    db: Reader, clock: Clock, scope: str, plan_id: str, naming: Naming, written: dict[str, TaskSpec], bases: Bases
) -> tuple[dict[str, TaskSpec], Bases]:
    """Wherever a task names another, the plan's own comes first, also one that only an earlier revision had."""
    prefix = f"{plan_id}/"
    if not (any(naming) or db.one(_HAS_PREFIXED, scope, prefix, f"{plan_id}0", plan_id)):
        return written, bases
    names = {task_id: naming.of(plan_id, task_id) for task_id in written}
    stored: dict[str, TaskSpec] = {}

    def name(given: str) -> str:
        if given not in names:
            is_own = (naming.prefix or prefix + given not in written) and db.one(
                _IS_MEMBER, scope, prefix + given, plan_id
            )
            names[given] = prefix + given if is_own else given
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
