"""The stage at an executor that waits for its origin's stages, and the message that brings their result."""

from covey.v1.coding_pb2 import Verification, Worktree
from covey.v1.mesh_pb2 import Envelope, Verdict
from covey.v1.task_pb2 import Task
from covey.words import Outcome, State
from covey_node.delegation.executor import Executor
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import kinds
from covey_node.tasks.kinds import Trait
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Fail, Interrupted, Pass, Result, SendBack
from covey_node.tasks.stages import Stage, Stages


def is_judged_by_origin(db: Reader, row: Row) -> bool:
    """The same on both of its nodes."""
    return bool((row.sender or row.executor) and row.task.worktree.branch and row.assignment(db).origin_profile)


def awaits_origin(db: Reader, row: Row) -> bool:
    """At the origin. Where only a review is this node's, the executor's own check comes first."""
    return is_judged_by_origin(db, row) or (bool(row.task.review.reviewer) and row.task.awaits_verdict)


def is_only_a_message(task: Task, work: Worktree) -> bool:
    """At the origin: it asked for no change, and its commit is the one that it began with."""
    return not kinds.has(task, Trait.CHECKED) and bool(work.commit) and work.commit == work.start


def is_to_be_judged(db: Reader, row: Row) -> bool:
    """A worker that does not claim to have completed its task is believed, unless the user asks for a check."""
    return row.task.reported_outcome == Outcome.COMPLETED or row.assignment(db).recheck


class Verdicts(Stage):
    name = "verdict"

    def __init__(self, stages: Stages, origin: Origin, executor: Executor, outbox: Outbox) -> None:
        self._stages, self._origin, self._executor, self._outbox = stages, origin, executor, outbox

    def applies(self, db: Reader, row: Row) -> bool:
        is_held = is_judged_by_origin(db, row) or bool(row.task.worktree.branch and row.assignment(db).review)
        return bool(row.sender) and is_held and is_to_be_judged(db, row)

    def opened(self, tx: Tx, row: Row) -> str:
        if profile := row.assignment(tx).origin_profile:
            row.task.verification.CopyFrom(Verification(label="pending", node=row.sender, profile=profile))
        row.task.awaits_verdict = True
        return f"waiting for the verdict of {row.sender}"

    def cut_off(self, tx: Tx, row: Row, why: Interrupted) -> None:
        row.task.awaits_verdict = False

    def send(self, tx: Tx, row: Row, result: Result) -> None:
        task = row.task
        verdict = Verdict(key=self._origin.key(row), attempt=task.attempt, turn=task.turns, commit=task.worktree.commit)
        verdict.verification.CopyFrom(task.verification)
        match result:
            case Pass():
                verdict.state = State.COMPLETED
            case SendBack(note):
                verdict.state, verdict.note = State.QUEUED, note
            case Fail(code, reason, blocked):
                verdict.state, verdict.reason_code, verdict.reason = State.FAILED, code, reason
                verdict.outcome = Outcome.BLOCKED if blocked else ""
            case Interrupted(code, reason):
                verdict.state, verdict.reason_code, verdict.reason = State.INTERRUPTED, code, reason
        self._outbox.put_about(tx, row, Envelope(verdict=verdict))

    def receive(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        """A verdict counts only for the attempt, the turn and the commit that it was made on."""

        def finish(tx: Tx, row: Row) -> Result:
            row.task.awaits_verdict = False
            if is_judged_by_origin(tx, row):
                row.task.verification.CopyFrom(verdict.verification)
                # It says where a repository's checks ran.
                ran_on = verdict.verification.node if row.assignment(tx).base.checks else ""
                row.task.verification.node = ran_on or peer
            return _result_of(verdict)

        verdict = envelope.verdict
        if row := self._executor.find(tx, peer, verdict.key):
            task = row.task
            if (task.attempt, task.turns, task.worktree.commit) == (verdict.attempt, verdict.turn, verdict.commit):
                self._stages.settle(tx, row, self, finish)


def _result_of(verdict: Verdict) -> Result:
    match verdict.state:
        case State.COMPLETED:
            return Pass()
        case State.QUEUED:
            return SendBack(verdict.note)
        case State.INTERRUPTED:
            return Interrupted(verdict.reason_code, verdict.reason)
    return Fail(verdict.reason_code, verdict.reason, blocked=verdict.outcome == Outcome.BLOCKED)
