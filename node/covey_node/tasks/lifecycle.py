"""The life of a task: which event takes it from which state to which, and the moments at which others are told.

`app/lifecycle.py` lists who is told, in order. A change and all that follows from it are one transaction.
"""

from collections import deque
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, OPEN_STATES, Outcome, RequirementState, State
from covey_node.store import culprits
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kinds, rows, stand_ins
from covey_node.tasks.hooks import Hooks, Listener
from covey_node.tasks.ledger import Ledger
from covey_node.tasks.places import NOWHERE, SHARED_SESSIONS, Place, session_at
from covey_node.tasks.rows import Hold, Row
from covey_node.tasks.states import outcome_of, requirement_of


class Event(StrEnum):
    START = "start"
    PUT_BACK = "put back"
    WAIT = "wait"
    RESUME = "resume"
    SUBMIT = "submit"
    SEND_BACK = "send back"
    FAN_OUT = "fan out"
    COMPLETE = "complete"
    TIME_OUT = "time out"
    SKIP = "skip"
    FAIL = "fail"
    CANCEL = "cancel"
    DROP = "drop"
    INTERRUPT = "interrupt"
    RETRY = "retry"
    RECHECK = "recheck"


RULES: tuple[tuple[frozenset[State], Event, State], ...] = (
    # A worker takes it, for one turn.
    (frozenset({State.QUEUED}), Event.START, State.RUNNING),
    # A shortage, a usage limit or a lost login came in the turn's way. It keeps its place in the queue.
    (frozenset({State.RUNNING}), Event.PUT_BACK, State.QUEUED),
    # The worker has answered, but work that it handed out is not done. It gets another turn when that has ended.
    (frozenset({State.RUNNING}), Event.WAIT, State.WAITING),
    (frozenset({State.WAITING}), Event.RESUME, State.QUEUED),
    # The worker has answered, and stages stand between its answer and the ending: see `stages.py`.
    (frozenset({State.RUNNING}), Event.SUBMIT, State.CHECKING),
    (frozenset({State.CHECKING}), Event.SEND_BACK, State.QUEUED),
    # It has no turn of its own: its stages start candidates, and choose one.
    (frozenset({State.QUEUED}), Event.FAN_OUT, State.CHECKING),
    # The endings.
    (frozenset({State.RUNNING, State.CHECKING}), Event.COMPLETE, State.COMPLETED),
    (frozenset({State.RUNNING}), Event.TIME_OUT, State.TIMED_OUT),
    (frozenset({State.QUEUED}), Event.SKIP, State.NOT_RUN),
    (OPEN_STATES, Event.FAIL, State.FAILED),
    (OPEN_STATES, Event.CANCEL, State.CANCELLED),
    (OPEN_STATES, Event.DROP, State.DROPPED),
    # A restore interrupts even a queued task, since that may have run after the copy was made.
    (OPEN_STATES, Event.INTERRUPT, State.INTERRUPTED),
    # Only another attempt leaves an ending. One that is a recheck keeps the answer, and has it judged again.
    (ENDINGS, Event.RETRY, State.QUEUED),
    (ENDINGS, Event.RECHECK, State.CHECKING),
)
TABLE: dict[tuple[str, Event], State] = {(was, event): to for states, event, to in RULES for was in states}

_ENDING_EVENTS = frozenset(event for _, event, to in RULES if to in ENDINGS)
_QUEUEING_EVENTS = frozenset(event for _, event, to in RULES if to == State.QUEUED) - {Event.PUT_BACK}
MAX_REASON_CHARS = 2000
_FIRST_RUN_FIELD = 30
_ORIGIN_FIELDS = [field.name for field in Task.DESCRIPTOR.fields if field.number < _FIRST_RUN_FIELD]
_RUN_FIELDS = [field.name for field in Task.DESCRIPTOR.fields if field.number >= _FIRST_RUN_FIELD]
_OF_ITS_NODE = ("children", "family_revision", "open_descendants", "notices", "attention")
_OF_EVERY_ATTEMPT = {"session", "children", "family_revision", "open_descendants", "notices", "worktree"}
_OF_THE_ANSWER = {
    *("summary", "report", "report_chars", "report_of", "evidence", "open_points", "more_evidence", "more_open_points"),
    *("reported_outcome", "waiting", "turns", "started_at", "candidates"),
}
# Looking a method up on a message is slow, since its fields are searched first.
_clear: Callable[[Task, Any], None] = Task.ClearField


class Lifecycle:
    def __init__(self, db: Reader, node: str, peer_key: Callable[[str], str]) -> None:
        self._node, self._peer_key = node, peer_key
        # It is stored for the first time.
        self.accepted = Hooks[Listener]()
        # Nothing but a place is lacking. It has got one. It has given one up, and nothing of it has run there.
        self.lined_up = Hooks[Listener]()
        self.placed = Hooks[Listener]()
        self.vacated = Hooks[Listener]()
        # It may go to its worker, here or on a peer.
        self.released = Hooks[Listener]()
        # Any change of the record, report text included.
        self.saved = Hooks[Listener]()
        # A change of state, or of what the task's ancestors show of it.
        self.moved = Hooks[Listener]()
        # Its ending is about to be stored, and may still be added to.
        self.ending = Hooks[Listener]()
        self.ended = Hooks[Listener]()
        # In place of `ended`, if its user moves it while it is open.
        self.gave_way = Hooks[Listener]()
        # Its user has moved it, and its next attempt is about to be stored at the new place.
        self.arrived = Hooks[Listener]()
        # Another attempt is about to take the place of the one in the record.
        self.superseded = Hooks[Listener]()
        self.reopened = Hooks[Listener]()
        self._ledger = Ledger(db)
        self.open_counts = self._ledger.open_counts
        self._worklist: deque[tuple[Listener, int]] = deque()

    def accept(self, tx: Tx, row: Row, assignment: Assignment, fingerprint: bytes) -> None:
        task = row.task
        task.state = State.QUEUED
        task.created_at = task.queued_at = task.updated_at = tx.now
        task.verification.label = "unchecked"
        self._ledger.insert(tx, row, assignment, fingerprint)
        _tell(self.accepted, tx, row)
        _tell(self.saved, tx, row)

    def release(self, tx: Tx, row: Row) -> None:
        _tell(self.released, tx, row)

    def line_up(self, tx: Tx, row: Row) -> None:
        _tell(self.lined_up, tx, row)

    def settle(self, tx: Tx, row: Row, place: Place, session: str = "") -> None:
        """`place` for a task that has had none. The caller saves it."""
        self.place(tx, row, place)
        row.task.session = session or row.task.session
        _tell(self.placed, tx, row)

    def vacate(self, tx: Tx, row: Row) -> None:
        """For a task that has never acted here. Its origin then places it anew, and its executor forgets it."""
        _tell(self.vacated, tx, row)
        if row.sender and not row.ended:
            self._ledger.count(tx, row, -1)

    def apply(self, tx: Tx, row: Row, event: Event, code: str = "", reason: str = "", *, outcome: str = "") -> None:
        """The only way to change a state. An attempt ends once: a second ending does nothing."""
        task = row.task
        was = task.state
        if (state := TABLE.get((was, event))) is None:
            if was in ENDINGS and event in _ENDING_EVENTS:
                return
            raise AssertionError(f"task {task.task_id} is {was}, and cannot {event}")
        task.state, task.reason = state, reason[:MAX_REASON_CHARS]
        if state in ENDINGS:
            task.outcome, task.reason_code = outcome or outcome_of(state, task.reported_outcome), code
            if task.outcome == Outcome.NO_RESULT:
                task.reason_code, task.reason = "no_result", "the worker answered nothing"
            task.ended_at = tx.now
            _clear(task, "attention")
            self._end(tx, row)
            return
        if event in _QUEUEING_EVENTS:
            task.queued_at = tx.now
        if was in ENDINGS:
            self._ledger.count(tx, row, 1)
        self.save(tx, row, moved=True)
        if was in ENDINGS:
            _tell(self.reopened, tx, row)

    def give_way(self, tx: Tx, row: Row, event: Event, code: str, reason: str) -> None:
        """Ends an open attempt, but not for those who wait for the task: the caller begins the next one at once."""
        task = row.task
        task.state, task.reason_code, task.reason = TABLE[task.state, event], code, reason
        task.outcome, task.ended_at, row.hold = outcome_of(task.state, ""), tx.now, Hold.NONE
        _tell(self.ending, tx, row)
        self._ledger.count(tx, row, -1)
        _tell(self.gave_way, tx, row)

    def begin_elsewhere(self, tx: Tx, row: Row, attempt: int, place: Place, session: str) -> None:
        """A retry at another place, in that `session` or else a new one. The caller advances it."""
        rows.tie(tx, row)
        task, is_other_node = row.task, place.executor != row.executor
        self.begin_attempt(tx, row, Event.RETRY, attempt, Hold.DEPENDENCIES)
        self.place(tx, row, place)
        task.session, row.hold = session or task.session, Hold.NONE if row.sender else row.hold
        if is_other_node:
            for field in _OF_ITS_NODE:
                _clear(task, field)
        _tell(self.arrived, tx, row)
        self.save(tx, row, moved=True)

    def begin_attempt(self, tx: Tx, row: Row, event: Event, attempt: int, hold: Hold = Hold.NONE) -> None:
        """`apply` for a retry or a recheck, which first clears the record for that attempt."""
        stand_ins.require_whole(row.task)
        _tell(self.superseded, tx, row)
        task, ending = row.task, row.task.state
        met_a_requirement = task.outcome == Outcome.COMPLETED and task.HasField("requirement")
        task.report_of = task.report_of or task.attempt
        kept = _OF_EVERY_ATTEMPT | _OF_THE_ANSWER if event == Event.RECHECK else _OF_EVERY_ATTEMPT
        for field in _RUN_FIELDS:
            if field not in kept:
                _clear(task, field)
        task.state, task.attempt, task.queued_at, task.cancel_requested = ending, attempt, tx.now, False
        task.verification.label = "unchecked"
        if row.unmet or met_a_requirement:
            task.requirement.state = RequirementState.PENDING
        row.hold = hold
        self.apply(tx, row, event)

    def copy_run(self, tx: Tx, row: Row, run: Task) -> None:
        """At the origin: takes on the state that `apply` made at the executor, and keeps what is the origin's to write.

        The copy may skip steps, since it is told only how the task stood at each of the executor's commits.
        """
        task = row.task
        moved = (task.state, task.family_revision, task.attention) != (run.state, run.family_revision, run.attention)
        if run.attempt > task.attempt:
            _tell(self.superseded, tx, row)
        take_run(task, run)
        if row.ended:
            task.ended_at = task.ended_at or tx.now
            self._end(tx, row)
        else:
            self.save(tx, row, moved=moved)

    def save(self, tx: Tx, row: Row, *, moved: bool = False) -> None:
        """For a change of anything but the state."""
        row.task.updated_at = tx.now
        self._ledger.update(tx, row)
        _tell(self.saved, tx, row)
        if moved:
            _tell(self.moved, tx, row)

    def place(self, tx: Tx, row: Row, place: Place) -> None:
        """The only way to change where a task runs. It gets the session that a new task would get there.

        For one that has ended or is in no queue and no outbox. The caller saves it.
        """
        task, assignment = row.task, row.assignment(tx)
        if task.kind in kinds.SIDE_KINDS:
            place = place._replace(persistent=False)
        if place.executor == NOWHERE:
            self._ledger.move(tx, row, "", NOWHERE, place.worker)
        else:
            peer_key = row.peer_key if row.sender else place.executor and self._peer_key(place.executor)
            self._ledger.move(tx, row, place.executor, peer_key, place.worker)
        task.node = "" if row.is_unplaced else place.executor or self._node
        task.session = session_at(place, is_message=assignment.spec.message)
        if place.wish or task.session in SHARED_SESSIONS:
            rows.tie(tx, row)
        assignment.worker = place.worker
        if place.wish:
            assignment.wish.CopyFrom(place.wish)
        else:
            assignment.ClearField("wish")
        row.store_assignment(tx, assignment)

    def credit(self, tx: Tx, row: Row, worker: str) -> None:
        """For a task with no turn of its own, which shows the worker whose result it takes on. The caller saves it."""
        self._ledger.move(tx, row, row.executor, row.peer_key, worker)

    def follow_through(self, tx: Tx, row: Row, effect: Listener) -> None:
        """The worklist: for what one task's change does to other tasks, which may in turn change thousands.

        Such effects are taken in order, in the same transaction, so that a long chain needs no deep stack.
        """
        worklist = self._worklist
        worklist.append((effect, row.seq))
        if len(worklist) > 1:
            tx.on_rollback(lambda: worklist and worklist.pop())
            return
        try:
            while worklist:
                effect, seq = worklist[0]
                row = rows.get(tx, seq)
                if not (tx.skipped and _is_skipped(tx, row, effect)):
                    effect(tx, row)
                worklist.popleft()
        except Exception as error:
            culprits.blame(error, seq, effect)
            raise
        finally:
            worklist.clear()

    def _end(self, tx: Tx, row: Row) -> None:
        task = row.task
        row.hold = ""
        _tell(self.ending, tx, row)
        if not row.plain and task.requirement.state == RequirementState.PENDING:
            task.requirement.state = requirement_of(task.state, task.outcome)
        self._ledger.count(tx, row, -1)
        self.save(tx, row, moved=True)
        if row.plain:
            _tell(self.ended, tx, row)  # Nothing depends on it, so it can start no chain.
        else:
            self.follow_through(tx, row, self._tell_ended)

    def _tell_ended(self, tx: Tx, row: Row) -> None:
        _tell(self.ended, tx, row)


def take_run(task: Task, run: Task) -> None:
    """Gives a record the attempt, and all that is the executor's to write, of `run`, which is used up."""
    task.attempt = run.attempt
    # Each of a peer's tasks comes through here, so the loops run in C.
    deque(map(run.ClearField, _ORIGIN_FIELDS), 0)  # type: ignore[arg-type]
    deque(map(task.ClearField, _RUN_FIELDS), 0)  # type: ignore[arg-type]
    task.MergeFrom(run)


def _tell(listeners: Hooks[Listener], tx: Tx, row: Row) -> None:
    told = listeners.for_plain if row.plain else listeners.all
    if tx.skipped:
        told = [listener for listener in told if not _is_skipped(tx, row, listener)]
    try:
        for listener in told:
            listener(tx, row)
    except Exception as error:
        culprits.blame(error, row.seq, listener)
        raise


def _is_skipped(tx: Tx, row: Row, listener: Listener) -> bool:
    """So that a task which is set aside can end. An open one skips none, or it could run without its checks."""
    return row.ended and listener in tx.skipped.get(row.seq, ())
