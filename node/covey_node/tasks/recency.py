"""Lists tasks by their last change. No index has that order, so each page reads all that it could hold."""

import heapq
from collections.abc import Callable, Iterator

from covey.errors import InvalidArgument
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import ByChange, ListTasksRequest
from covey.words import Outcome, State
from covey_node.store import pages
from covey_node.store.transaction import Reader
from covey_node.tasks import contexts, listing, rows
from covey_node.tasks.rows import Row


def changed_at(task: Task) -> float:
    return task.ended_at or task.updated_at or task.created_at


def page(db: Reader, scope: str, wanted: ListTasksRequest) -> tuple[list[Row], str, int]:
    """One page, the token of the next, and how many tasks all pages hold. It runs through `Store.scan`."""
    if wanted.worker or wanted.node or wanted.parent_id or wanted.plan_id:
        raise InvalidArgument("by_change goes with states and context only", field="by_change")
    size, (at_us, seq) = (
        pages.size_of(wanted.page_size),
        pages.parts_of(wanted.page_token, r"(?:(\d{1,18}):(\d{1,18}))?"),
    )
    below, total = (int(at_us or 2**63), int(seq or 0)), 0
    states = sorted(listing.states_of(wanted))
    among, named = contexts.members(scope, wanted.context) if wanted.context else ("", ())
    sql = f"""SELECT seq, record FROM tasks INDEXED BY tasks_by_state
              WHERE state IN ({", ".join("?" * len(states))}) AND scope = ? {among}"""

    def places() -> Iterator[tuple[int, int]]:
        nonlocal total
        matches = _filter(wanted.by_change)
        for seq, record in db.execute(sql, (*states, scope, *named)):
            if matches(task := rows.task_in(db, seq, record)):
                total += 1
                if (place := (int(changed_at(task) * 1_000_000), seq)) < below:
                    yield place

    found = heapq.nlargest(size + 1, places())
    listed, cut_at = listing.in_brief(db, (seq for _, seq in found[:size]))
    if cut_at:
        size = [seq for _, seq in found].index(cut_at) + 1
    return listed, "{}:{}".format(*found[size - 1]) if len(found) > size else "", total


def _filter(wanted: ByChange) -> Callable[[Task], bool]:
    since = wanted.since
    succeeded = wanted.succeeded if wanted.HasField("succeeded") else None
    unstarted = wanted.unstarted if wanted.HasField("unstarted") else None
    return lambda task: (
        (not since or changed_at(task) >= since)
        and (succeeded is None or succeeded == (task.outcome == Outcome.COMPLETED))
        and (unstarted is None or unstarted == (task.state == State.QUEUED and not task.turns))
    )
