"""A2A's list of tasks, whose filters and order are not those of the store."""

import re

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_history_length, validate_page_size

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_LIST_PAGE, MAX_REPORT_BYTES
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import ListTasksRequest, TaskPage
from covey_node.api.a2a import records
from covey_node.api.a2a.asking import Asker

# The store's token for a stretch, and the last task given out of it: when it changed, and its id.
_TOKEN = re.compile(r"([0-9]*)(?::([0-9]{1,16}):(.+))?", re.DOTALL)


async def page(asker: Asker, wanted: a2a.ListTasksRequest) -> a2a.ListTasksResponse:
    """The store lists by arrival and A2A by the last change, so each stretch of arrivals is sorted here."""
    size = wanted.page_size if wanted.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    validate_history_length(wanted)
    states = records.states_behind(wanted.status) if wanted.status else []
    if wanted.status and not states:
        return a2a.ListTasksResponse(page_size=size)
    if not (token := _TOKEN.fullmatch(wanted.page_token)):
        raise InvalidArgument("page_token is not one that this node gave out")
    request = ListTasksRequest(states=states, context=wanted.context_id, page_token=token[1], page_size=MAX_LIST_PAGE)
    stretch, since_us = await asker.ask("ListTasks", request, TaskPage), wanted.status_timestamp_after.ToMicroseconds()
    matching = [t for t in stretch.tasks if _place(t)[0] >= since_us and wanted.status in (0, records.state_of(t))]
    left = [task for task in matching if not token[2] or _place(task) < (int(token[2]), token[3])]
    tasks = sorted(left, key=_place, reverse=True)[:size]
    following = "{}:{}:{}".format(token[1], *_place(tasks[-1])) if len(left) > size else stretch.next_page_token
    if wanted.include_artifacts and sum(task.report_chars for task in tasks) > MAX_REPORT_BYTES:
        raise LimitExceeded(
            "the reports on one page may have 64 MiB in all", "Ask for a smaller page.", limit="max_report_bytes"
        )
    return a2a.ListTasksResponse(
        tasks=[await _record(asker, task, wanted) for task in tasks],
        next_page_token=following,
        page_size=size,
        total_size=len(matching),
    )


def _place(task: Task) -> tuple[int, str]:
    return int(records.changed_at(task) * 1_000_000), task.task_id


async def _record(asker: Asker, task: Task, wanted: a2a.ListTasksRequest) -> a2a.Task:
    if wanted.history_length:
        task = await asker.task(task.task_id, with_prompt=True)
    return records.task_record(task, await asker.report(task) if wanted.include_artifacts else "")
