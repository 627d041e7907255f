"""Finds the task that a fault belongs to, has it set aside, and goes on with the work that it had stopped.

One task's change reaches others through listeners, so the task that fails is often not the one that the work is about.
Whoever handles a task marks what is raised meanwhile with `blame`.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from covey.errors import CoveyError
from covey_node.store import aside
from covey_node.store.faults import is_passing
from covey_node.store.transaction import Tx

T = TypeVar("T")

_MOST_ROWS_KEPT = 1000


class Unreadable(Exception):
    """A task's record is damaged, and nothing can be done with the task until it is set aside."""


def blame(error: Exception, task: int, listener: object = None) -> Exception:
    """The first to name a task is the nearest to the fault. A refusal is no fault."""
    if not isinstance(error, CoveyError):
        error.__dict__.setdefault("culprit", (task, listener))
    return error


def hold_responsible(error: Exception, task: int) -> None:
    """`blame` for work that nobody asked for. There a refusal has nobody to go to, and would come again."""
    error.__dict__.setdefault("culprit", (task, None))


def must_pass(tx: Tx, error: Exception) -> bool:
    """Whether a handler must raise it again: it will be over later, or it has spoilt the whole group."""
    return tx.fault is not None or is_passing(error)


def for_task(tx: Tx, task: int, work: Callable[[Tx], T]) -> T | None:
    """Runs `work` all or nothing. If it fails for good, the task is set aside, and None is returned.

    After a fault, rows that were read before must be read again.
    """
    try:
        return insist(tx, work, spare=task)
    except Exception as error:
        if must_pass(tx, error):
            raise
        set_aside(tx, task, error)
        return None


def for_each_task(tx: Tx, tasks: Iterable[int], work: Callable[[Tx, int], object]) -> None:
    """They may be all that the node has, so their rows are not kept."""
    for count, task in enumerate(tasks, 1):
        for_task(tx, task, partial(_with_task, work, task))
        if count % _MOST_ROWS_KEPT == 0:
            tx.catch_up()
            tx.rows.clear()


def as_step(tx: Tx, work: Callable[[Tx], object]) -> bool:
    """`for_task` for work that concerns no one task. Returns whether it was done."""
    try:
        insist(tx, work)
    except Exception as error:
        if must_pass(tx, error):
            raise
        aside.keep(aside.failed_step(work, error), tx)
        return False
    return True


def insist(tx: Tx, work: Callable[[Tx], T], *, spare: int = 0, only: type[Exception] = Exception) -> T:
    """Runs `work` all or nothing, and again after each task that stood in its way has been set aside."""
    while True:
        try:
            return tx.attempt(work)
        except only as error:
            if must_pass(tx, error) or _culprit(error)[0] == spare or not cleared(tx, error):
                raise


def cleared(tx: Tx, error: Exception) -> bool:
    """Does something about the task that is blamed. Returns whether there was anything left to do."""
    task, listener = _culprit(error)
    if not (task and _is_stored(tx, task)):
        return False
    if task not in tx.skipped:
        set_aside(tx, task, error)
        return True
    return _skip(tx, task, listener)


def set_aside(tx: Tx, task: int, error: Exception) -> None:
    """Ending it may fail in turn: at a listener, which is then skipped for this task, or at another task."""
    aside.log_fault("A task is set aside", error)
    pending = [(task, error)]
    _note(tx, task)
    while pending:
        try:
            tx.attempt(lambda tx: tx.end_culprit(tx, *pending[-1]))
        except Exception as next_error:
            if must_pass(tx, next_error):
                raise
            other, listener = _culprit(next_error)
            if other and other not in tx.skipped and _is_stored(tx, other):
                aside.log_fault("A task is set aside", next_error)
                _note(tx, other)
                pending.append((other, next_error))
                continue
            if other in tx.skipped and _skip(tx, other, listener):
                continue
            aside.keep(aside.failed_step(tx.end_culprit, next_error), tx)
        pending.pop()


def _is_stored(tx: Tx, task: int) -> bool:
    """One that the failed work had just made has gone with it."""
    return bool(tx.one("SELECT 1 FROM tasks WHERE seq = ?", task))


def _note(tx: Tx, task: int) -> None:
    if task not in tx.skipped:
        tx.skipped[task] = []
        tx.on_rollback(partial(tx.skipped.pop, task))


def _skip(tx: Tx, task: int, listener: object) -> bool:
    if listener is None or listener in tx.skipped[task]:
        return False
    tx.skipped[task].append(listener)
    return True


def _culprit(error: Exception) -> tuple[int | None, Any]:
    found: tuple[int | None, Any] = getattr(error, "culprit", (None, None))
    return found


def _with_task(work: Callable[[Tx, int], object], task: int, tx: Tx) -> None:
    work(tx, task)
