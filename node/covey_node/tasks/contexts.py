"""Conversations: tasks that name the same context share their worker's session."""

from covey.v1.task_pb2 import Task
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row

_OF_TASK = "task:"


def begun_by(task_id: str) -> str:
    """The name of the conversation of a task that named none."""
    return _OF_TASK + task_id


def name_of(task: Task) -> str:
    return task.context or begun_by(task.task_id)


def add(tx: Tx, row: Row) -> None:
    tx.run("INSERT INTO contexts VALUES (?, ?, ?, ?)", row.seq, row.scope, row.task.context, not row.task.follows)


def begun_with(db: Reader, scope: str, name: str, worker: str) -> Row | None:
    """The first task that a worker got in a conversation. A role stays with the worker that it first came to."""
    named = rows.find(db, scope, _task_in(name))
    where = "WHERE seq IN (SELECT task FROM contexts WHERE scope = ? AND name = ? AND began = 1) ORDER BY seq"
    for row in [*([named] if named else []), *rows.select(db, where, scope, name)]:
        if worker in (row.task.worker, f"{row.task.worker}@{row.task.node}", row.assignment(db).spec.worker):
            return row
    return None


def members(scope: str, name: str) -> tuple[str, tuple[str, ...]]:
    """A further condition on tasks, and its values."""
    sql = """AND seq IN (SELECT task FROM contexts WHERE scope = ? AND name = ?
                         UNION ALL SELECT seq FROM tasks WHERE scope = ? AND task_id = ?)"""
    return sql, (scope, name, scope, _task_in(name))


def _task_in(name: str) -> str:
    return name.removeprefix(_OF_TASK) if name.startswith(_OF_TASK) else ""
