"""What takes the place of a task's record or assignment that cannot be read. Such a task never runs again."""

from functools import partial

from google.protobuf.message import DecodeError

from covey.errors import WrongState
from covey.ids import new_id
from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, ORDER, RequirementState
from covey_node.store import aside, culprits
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.states import outcome_of

CODE = "unreadable"
REASON = "what was stored of it cannot be read"


def needed(db: Reader, seq: int) -> None:
    """A read goes on with a stand-in. A write is taken back, and made again once the task has been set aside."""
    error = culprits.blame(culprits.Unreadable(), seq)
    if isinstance(db, Tx):
        raise error
    db.post(partial(culprits.cleared, error=error))


def task(db: Reader, seq: int) -> Task:
    """All that the columns know."""
    sql = """SELECT task_id, worker, state, attempt, plan_id, unmet, (SELECT count(*) FROM tasks WHERE parent = ?1)
             FROM tasks WHERE seq = ?1"""
    task_id, worker, state, attempt, plan_id, unmet, children = db.one(sql, seq)
    kind = ORDER if db.one("SELECT 1 FROM runs WHERE task = ?", seq) else "dispatch"
    made = Task(task_id=task_id, worker=worker, state=state, attempt=attempt, plan_id=plan_id, children=children)
    made.title, made.reason_code, made.reason, made.kind, made.session = aside.LOST, CODE, REASON, kind, new_id()
    made.verification.label = "unchecked"
    if state in ENDINGS:
        made.outcome = outcome_of(state, "")
    if unmet:
        made.requirement.state = RequirementState.INDETERMINATE if state in ENDINGS else RequirementState.PENDING
    return made


def assignment_in(stored: bytes) -> Assignment | None:
    try:
        found = Assignment.FromString(stored)
    except DecodeError:
        return None
    return found if found.task_id else None


def require_whole(task: Task) -> None:
    """Its worktree, its session and its checks are no longer known, so it would run without them."""
    if task.reason_code == CODE:
        raise WrongState(f"{task.task_id} cannot go on: {REASON}", "Send it again under another id.")
