"""A2A's list of tasks, whose filters are finer than those of the store."""

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_history_length, validate_page_size

from covey.errors import LimitExceeded
from covey.limits import MAX_LIST_PAGE, MAX_REPORT_BYTES
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import ListTasksRequest, TaskPage
from covey_node.api.a2a import records
from covey_node.api.a2a.asking import Asker

# A filter that few tasks pass then gives a short page, with a token for the next.
_MOST_READS = 20


async def page(asker: Asker, wanted: a2a.ListTasksRequest) -> a2a.ListTasksResponse:
    size = wanted.page_size if wanted.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    validate_history_length(wanted)
    states = records.states_behind(wanted.status) if wanted.status else []
    if wanted.status and not states:
        return a2a.ListTasksResponse(page_size=size)
    since_ms = wanted.status_timestamp_after.ToMilliseconds()

    async def read(token: str, count: int) -> tuple[list[Task], str]:
        request = ListTasksRequest(states=states, context=wanted.context_id, page_token=token, page_size=count)
        stored = await asker.ask("ListTasks", request, TaskPage)
        recent = [task for task in stored.tasks if records.changed_at(task) * 1000 >= since_ms]
        return [t for t in recent if not wanted.status or records.state_of(t) == wanted.status], stored.next_page_token

    tasks, token = list[Task](), wanted.page_token
    for _ in range(_MOST_READS):
        found, token = await read(token, size - len(tasks))
        tasks += found
        if len(tasks) == size or not token:
            break
    counted = (await read("", MAX_LIST_PAGE))[0] if token or wanted.page_token else tasks
    if wanted.include_artifacts and sum(task.report_chars for task in tasks) > MAX_REPORT_BYTES:
        raise LimitExceeded(
            "the reports on one page may have 64 MiB in all", "Ask for a smaller page.", limit="max_report_bytes"
        )
    return a2a.ListTasksResponse(
        tasks=[await _record(asker, task, wanted) for task in tasks],
        next_page_token=token,
        page_size=size,
        total_size=max(len(counted), len(tasks)),
    )


async def _record(asker: Asker, task: Task, wanted: a2a.ListTasksRequest) -> a2a.Task:
    if wanted.history_length:
        task = await asker.task(task.task_id, with_prompt=True)
    return records.task_record(task, await asker.report(task) if wanted.include_artifacts else "")
