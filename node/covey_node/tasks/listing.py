"""Reads that look at many tasks. They run through `Store.scan`."""

from collections.abc import Iterable

from covey.errors import InvalidArgument
from covey.limits import MAX_LISTED_BYTES, MAX_TREE_TASKS
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import ListTasksRequest
from covey.words import OPEN_STATES, State
from covey_node.store import pages
from covey_node.store.transaction import Reader
from covey_node.tasks import contexts, rows
from covey_node.tasks.places import NOWHERE
from covey_node.tasks.rows import Row


def page(db: Reader, scope: str, node: str, wanted: ListTasksRequest) -> tuple[list[Row], str]:
    """One page, newest first, and the token of the next."""
    size, below = pages.size_of(wanted.page_size), pages.below(wanted.page_token)
    index, filters = "tasks_by_state", dict[str, object](scope=scope)
    if wanted.worker:
        filters["worker"], _, at = wanted.worker.partition("@")
        wanted.node = wanted.node or at
    if wanted.node:
        filters["executor"] = "" if wanted.node == node else wanted.node
    if wanted.plan_id:
        index, filters["plan_id"] = "tasks_by_plan", wanted.plan_id
    if wanted.parent_id:
        index, filters["parent"] = "tasks_by_parent", rows.require(db, scope, wanted.parent_id).seq
    among, named = contexts.members(scope, wanted.context) if wanted.context else ("", ())
    among += f" AND peer_key != '{NOWHERE}'" * (wanted.node == node)
    # Within a state the index is in order of arrival, so each state gives its newest without a sort.
    sql = f"""SELECT seq FROM tasks INDEXED BY {index}
              WHERE state = ? AND seq < ? AND {" AND ".join(f"{column} = ?" for column in filters)} {among}
              ORDER BY seq DESC LIMIT ?"""
    found = {
        seq for state in states_of(wanted) for seq in db.column(sql, state, below, *filters.values(), *named, size + 1)
    }
    newest = sorted(found, reverse=True)[:size]
    listed, below = in_brief(db, newest)
    return listed, str(below) if below else str(newest[-1]) if len(found) > size else ""


def in_brief(db: Reader, seqs: Iterable[int]) -> tuple[list[Row], int]:
    """Rows with their tasks as lists show them. If those pass `MAX_LISTED_BYTES`, the seq at which they are cut."""
    listed, size_bytes = list[Row](), 0
    for seq in seqs:
        if size_bytes > MAX_LISTED_BYTES:
            return listed, listed[-1].seq
        # One may have been pruned since its seq was read.
        for row in rows.select(db, "WHERE seq = ?", seq):
            row.task = Task.FromString(encoded := rows.listed(row.task).SerializeToString())
            listed.append(row)
            size_bytes += len(encoded)
    return listed, 0


def states_of(wanted: ListTasksRequest) -> set[str]:
    if unknown := set(wanted.states) - {"open", *State}:
        raise InvalidArgument(f"{min(unknown)!r} is not a state", f"Use one of: open, {', '.join(State)}.")
    return {*(wanted.states or State), *(OPEN_STATES if "open" in wanted.states else ())} - {"open"}


def open_counts(db: Reader, scope: str) -> dict[str, int]:
    return dict(db.all(f"SELECT state, count(*) FROM tasks WHERE {rows.OPEN_SQL} AND scope = ? GROUP BY 1", scope))


def with_attention(db: Reader, scope: str, limit: int) -> list[Row]:
    """A blocked task is in the index too, but once ended only a parent has entries."""
    where = f"""INDEXED BY tasks_with_attention WHERE scope = ? AND has_attention AND ({rows.OPEN_SQL} OR has_children)
                ORDER BY NOT {rows.OPEN_SQL} LIMIT ?"""
    return rows.select(db, where, scope, limit)


def tied_together(db: Reader, scope: str, given: str) -> list[int]:
    """A plan's tasks, or a task with all that dependencies tie to it. One more than a tree may hold."""
    exact = rows.find(db, scope, given)
    in_plan = "SELECT seq FROM tasks INDEXED BY tasks_by_plan WHERE scope = ? AND plan_id = ? ORDER BY seq LIMIT ?"
    if not exact and (planned := db.column(in_plan, scope, given, MAX_TREE_TASKS + 1)):
        return planned
    if not (start := exact or rows.resolve(db, scope, given)):
        return []
    sql = """WITH RECURSIVE tied(seq) AS (
                 VALUES (?)
                 UNION SELECT needs FROM dependencies JOIN tied ON task = seq WHERE needs IS NOT NULL
                 UNION SELECT task FROM dependencies JOIN tied ON needs = seq
                 LIMIT ?)
             SELECT seq FROM tied ORDER BY seq"""
    return db.column(sql, start.seq, MAX_TREE_TASKS + 1)
