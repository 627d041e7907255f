"""A2A's list of tasks, with its filters in Covey's words."""

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_history_length, validate_page_size

from covey.errors import LimitExceeded
from covey.limits import MAX_REPORT_BYTES
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import ByChange, ListTasksRequest, TaskPage
from covey_node.api.a2a import records
from covey_node.api.a2a.asking import Asker
from covey_node.tasks.recency import changed_at

# What tells apart the states of A2A that share one of Covey's.
_FILTERS = {
    a2a.TASK_STATE_SUBMITTED: ByChange(unstarted=True),
    a2a.TASK_STATE_WORKING: ByChange(unstarted=False),
    a2a.TASK_STATE_COMPLETED: ByChange(succeeded=True),
    a2a.TASK_STATE_FAILED: ByChange(succeeded=False),
}


async def page(asker: Asker, wanted: a2a.ListTasksRequest) -> a2a.ListTasksResponse:
    size = wanted.page_size if wanted.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    validate_history_length(wanted)
    states = records.states_behind(wanted.status) if wanted.status else []
    if wanted.status and not states:
        return a2a.ListTasksResponse(page_size=size)
    request = ListTasksRequest(
        states=states,
        context=wanted.context_id,
        page_token=wanted.page_token,
        page_size=size,
        by_change=_FILTERS.get(wanted.status, ByChange()),
    )
    request.by_change.since = wanted.status_timestamp_after.ToMicroseconds() / 1_000_000
    found = await asker.ask("ListTasks", request, TaskPage)
    # The user's home may run a version that knows no `by_change`.
    tasks = [
        task
        for task in found.tasks
        if wanted.status in (0, records.state_of(task)) and changed_at(task) >= request.by_change.since
    ]
    if wanted.include_artifacts and sum(task.report_chars for task in tasks) > MAX_REPORT_BYTES:
        raise LimitExceeded(
            "the reports on one page may have 64 MiB in all", "Ask for a smaller page.", limit="max_report_bytes"
        )
    return a2a.ListTasksResponse(
        tasks=[await _record(asker, task, wanted) for task in tasks],
        next_page_token=found.next_page_token,
        page_size=size,
        total_size=found.total or len(tasks),
    )


async def _record(asker: Asker, task: Task, wanted: a2a.ListTasksRequest) -> a2a.Task:
    if wanted.history_length:
        task = await asker.task(task.task_id, with_prompt=True)
    return records.task_record(task, await asker.report(task) if wanted.include_artifacts else "")
