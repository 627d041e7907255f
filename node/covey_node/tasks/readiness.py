"""When a queued task may go to its worker: its dependencies, its parent's limit on running children, and a place."""

from collections.abc import Callable, Sequence
from functools import partial

from covey.v1.task_pb2 import Task
from covey.words import Outcome, State
from covey_node.store.transaction import Tx
from covey_node.tasks import dependencies, provisional, rows
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, act_on, each_task
from covey_node.tasks.dependencies import Needed, Upstreams
from covey_node.tasks.hooks import Listener
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.places import Place
from covey_node.tasks.rows import OPEN_SQL, Hold, Row
from covey_node.tasks.settings import DelegationSettings

_ASKED_CHARS = 240


class Readiness:
    # Makes the base of a task that is held for that, and then advances it.
    make_base: Listener

    def __init__(self, lifecycle: Lifecycle, arrears: Arrears, settings: Callable[[], DelegationSettings]) -> None:
        self._lifecycle, self._arrears = lifecycle, arrears
        self._settings = settings
        self.upstreams = Upstreams()

    def advance(self, tx: Tx, row: Row) -> None:
        """Every path that could start a task comes through here: sending, endings, retries and resumes."""
        if row.task.state != State.QUEUED:
            return
        if not (row.hold or row.is_unplaced):
            self._lifecycle.release(tx, row)
            return
        broken, still_open, ended = self.upstreams.standing(tx, row)
        if broken:
            row.task.caused_by, reason = why_failed(tx, *broken)
            self._lifecycle.apply(tx, row, Event.FAIL, "dependency_failed", reason)
        elif still_open:
            awaited = dependencies.await_one(tx, row, still_open)
            self._hold(tx, row, Hold.DEPENDENCIES, f"waiting for its dependency {awaited}")
        elif row.task.worktree.branch and row.assignment(tx).awaits_base:
            dependencies.await_none(tx, row)
            self._hold(tx, row, Hold.BASE, "its base is being made from the work that it depends on")
            self.make_base(tx, row)
        elif row.parent is not None and not self._has_slot(tx, row.parent, row.seq):
            dependencies.await_none(tx, row)
            self._hold(tx, row, Hold.SLOT, "waiting for one of its parent's running children to end")
        else:
            self._let_go(tx, row, ended)

    def send_to(self, tx: Tx, row: Row, place: Place) -> None:
        """For a task that waits for a worker."""
        row.hold, row.task.reason = Hold.NONE, ""
        self._lifecycle.settle(tx, row, place)
        if place.wish:
            provisional.add(tx, row)
        self._lifecycle.save(tx, row, moved=True)
        self._lifecycle.release(tx, row)
        if not place.wish:
            self._owe_dependents(tx, row)

    def take_back(self, tx: Tx, row: Row) -> None:
        """Undoes `send_to`."""
        self._lifecycle.vacate(tx, row)
        provisional.discard(tx, row)
        self._lifecycle.place(tx, row, Place.waiting_for(row.assignment(tx).wish))
        self._line_up(tx, row, moved=True)

    def moved(self, tx: Tx, row: Row) -> None:
        """Once it can no longer go elsewhere, its follow-ups know their place."""
        if (
            not provisional.is_before_first_answer(row)
            and row.assignment(tx).HasField("wish")
            and provisional.discard(tx, row)
        ):
            self._owe_dependents(tx, row)

    def gave_way(self, tx: Tx, row: Row) -> None:
        provisional.discard(tx, row)

    def ended(self, tx: Tx, row: Row) -> None:
        dependencies.await_none(tx, row)
        self._owe_dependents(tx, row)
        if row.parent is not None and _next_for_slot(tx, row.parent):
            self._arrears.owe(tx, row.scope, Chore.SLOTS, row.parent)

    def advance_dependents(self, tx: Tx, debt: Debt) -> Steps:
        return each_task(partial(dependencies.concerned, tx, debt.subject), debt.place, self._look_again)

    def fill_slots(self, tx: Tx, debt: Debt) -> Steps:
        parent, seq = debt.subject, debt.place
        while (seq := _next_for_slot(tx, parent, seq)) and self._has_slot(tx, parent, seq):
            yield seq, partial(act_on, self.advance, seq)

    def _look_again(self, tx: Tx, row: Row) -> None:
        if row.hold == Hold.DEPENDENCIES:
            self.advance(tx, row)

    def _owe_dependents(self, tx: Tx, row: Row) -> None:
        if not row.plain and dependencies.concerns_any(tx, row):
            self._arrears.owe(tx, row.scope, Chore.DEPENDENTS, row.seq)

    def _has_slot(self, tx: Tx, parent: int, child: int) -> bool:
        """A slot that has just come free belongs to the oldest child that waits for one."""
        sql = f"""SELECT count(*) FROM tasks INDEXED BY tasks_by_parent
                  WHERE parent = ? AND hold IN ('', 'worker') AND {OPEN_SQL}"""
        (running,) = tx.one(sql, parent)
        return running < self._settings().max_running_children and not 0 < _next_for_slot(tx, parent) < child

    def _hold(self, tx: Tx, row: Row, hold: Hold, reason: str) -> None:
        if (row.hold, row.task.reason) != (hold, reason):
            row.hold, row.task.reason = hold, reason
            self._lifecycle.save(tx, row)

    def _let_go(self, tx: Tx, row: Row, ended: Sequence[Needed]) -> None:
        row.hold, row.task.reason, row.task.queued_at = Hold.NONE, "", tx.now
        dependencies.await_none(tx, row)
        if ended:
            self.upstreams.hand_off(tx, ended, assignment := row.assignment(tx))
            row.store_assignment(tx, assignment)
        if row.is_unplaced and not self._place_with_followed(tx, row):
            self._line_up(tx, row)
            return
        self._lifecycle.save(tx, row)
        self._lifecycle.release(tx, row)
        self._owe_dependents(tx, row)

    def _place_with_followed(self, tx: Tx, row: Row) -> bool:
        """One that ended with no place has left no session either."""
        followed = rows.find(tx, row.scope, follows) if (follows := row.assignment(tx).follows) else None
        if not followed or followed.is_unplaced:
            return False
        session = "" if followed.executor else followed.task.session
        self._lifecycle.settle(tx, row, Place(followed.executor, followed.task.worker, persistent=False), session)
        return True

    def _line_up(self, tx: Tx, row: Row, *, moved: bool = False) -> None:
        wish = row.assignment(tx).wish
        labels = ", ".join(f"{key}={value}" for key, value in sorted(wish.labels.items()))
        row.hold, row.task.reason_code = Hold.WORKER, ""
        row.task.reason = f"waiting for a free {wish.worker or 'worker'}{labels and ' with '}{labels}"[:_ASKED_CHARS]
        self._lifecycle.save(tx, row, moved=moved)
        self._lifecycle.line_up(tx, row)


def why_failed(tx: Tx, needs: int | None, needs_id: str) -> tuple[str, str]:
    """For a task that needs this one: the task where the failure began, and the reason."""
    upstream = rows.get(tx, needs).task if needs else Task(task_id=needs_id, outcome=Outcome.NO_RESULT)
    if cause := upstream.caused_by:
        return cause, f"it needs {needs_id}, which never ran because {cause} did not succeed"
    why = upstream.reason or upstream.summary
    return needs_id, f"it needs {needs_id}, whose outcome is {upstream.outcome}" + (f": {why}" if why else "")


def _next_for_slot(tx: Tx, parent: int, after: int = 0) -> int:
    """The seq of the oldest child that waits for a slot, or 0."""
    sql = """SELECT seq FROM tasks INDEXED BY tasks_by_parent
             WHERE parent = ? AND hold = 'slot' AND state = 'queued' AND seq > ? ORDER BY seq LIMIT 1"""
    return int((tx.one(sql, parent, after) or (0,))[0])
