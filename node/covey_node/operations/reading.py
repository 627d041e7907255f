"""Looking at tasks."""

import asyncio
from typing import TypeVar

from covey.errors import CoveyError, NotFound
from covey.limits import MAX_LIST_PAGE, MAX_TREE_TASKS, MAX_WAIT_S
from covey.v1 import task_service_pb2 as wire
from covey.v1.task_pb2 import Task
from covey_node.operations.finding import Finder
from covey_node.operations.registry import operation
from covey_node.store.database import Store
from covey_node.tasks import attempts, inbox, listing, recency, reports, rows
from covey_node.tasks.changes import Changes
from covey_node.users.callers import Caller

A = TypeVar("A", Task, wire.OutputPage)


class Reading:
    def __init__(self, store: Store, finder: Finder, changes: Changes) -> None:
        self._store, self._finder, self._changes = store, finder, changes

    @operation("GetTask", forwardable=True)
    async def get(self, caller: Caller, request: wire.GetTaskRequest) -> Task:
        found = await self._finder.find(caller, request.task_id)
        if isinstance(found, Task):
            if not (request.with_prompt or request.attempt or (request.with_attempts and found.attempt > 1)):
                return found
            return _as_asked(request.attempt, await self._finder.ask(caller, found.origin, "GetTask", request, Task))
        db, is_current = self._store.reader, request.attempt in (0, found.task.attempt)
        task = self._finder.shown(found) if is_current else attempts.get(db, found, request.attempt)
        if request.with_prompt:
            task.prompt = found.assignment(db).spec.prompt
        if request.with_attempts:
            attempts.add_earlier(db, found, task)
        return task

    @operation("ListTasks", forwardable=True)
    async def list_tasks(self, caller: Caller, request: wire.ListTasksRequest) -> wire.TaskPage:
        if request.HasField("by_change"):
            found, token, total = await self._store.scan(lambda db: recency.page(db, caller.scope, request))
            tasks = [rows.listed(self._finder.shown(row)) for row in found]
            return wire.TaskPage(tasks=tasks, next_page_token=token, total=total)
        if request.parent_id and (executor := await self._executor_of(caller, request.parent_id)):
            return await self._finder.ask(caller, executor, "ListTasks", request, wire.TaskPage)
        return await self._list_here(caller, request)

    @operation("ReadOutput", forwardable=True)
    async def read_output(self, caller: Caller, request: wire.ReadOutputRequest) -> wire.OutputPage:
        await self._changes.turnstile.wait(caller.scope)
        found = await self._finder.find(caller, request.task_id)
        if isinstance(found, Task):
            wait_s = MAX_WAIT_S * request.wait
            page = await self._finder.ask(caller, found.origin, "ReadOutput", request, wire.OutputPage, wait_s=wait_s)
            return _as_asked(request.attempt, page)
        # A turn that blocked here would hold its worker, and could be waiting for that very worker.
        waits = request.wait and caller.turn_of is None
        while waits and not found.ended and found.task.report_chars <= request.offset:
            if request.seen_state not in ("", found.task.state) or request.attempt not in (0, found.task.attempt):
                break
            if not await self._changes.change(found.seq, MAX_WAIT_S):
                break
            found = rows.get(self._store.reader, found.seq)
        page = reports.read_page(self._store.reader, found, request.offset, request.attempt)
        page.done |= request.wait and not waits and page.next_offset == page.total_chars
        return page

    @operation("ListInbox", forwardable=True)
    async def list_inbox(self, caller: Caller, request: wire.TaskRequest) -> wire.Inbox:
        if executor := await self._executor_of(caller, request.task_id):
            return await self._finder.ask(caller, executor, "ListInbox", request, wire.Inbox)
        row = rows.require(self._store.reader, caller.scope, request.task_id)
        return wire.Inbox(entries=inbox.entries_of(self._store.reader, row))

    @operation("GetTree")
    async def get_tree(self, caller: Caller, request: wire.TaskRequest) -> wire.TaskTree:
        tied = await self._store.scan(lambda db: listing.tied_together(db, caller.scope, request.task_id))
        level = [self._finder.shown(row) for row in tied] or [
            await self.get(caller, wire.GetTaskRequest(task_id=request.task_id))
        ]
        tree, seen = wire.TaskTree(), set[tuple[str, str]]()
        while level:
            parents = []
            for task in level:
                if len(tree.tasks) == MAX_TREE_TASKS:
                    tree.truncated = True
                    return tree
                if (task.origin, task.task_id) not in seen:
                    seen.add((task.origin, task.task_id))
                    tree.tasks.append(rows.listed(task))
                    parents += [task] if task.children else []
            families = await asyncio.gather(*(self._children(caller, parent, tree) for parent in parents))
            level = [child for children in families for child in children]
        return tree

    async def _children(self, caller: Caller, parent: Task, tree: wire.TaskTree) -> list[Task]:
        request, children = (
            wire.ListTasksRequest(parent_id=parent.task_id, page_size=MAX_LIST_PAGE),
            list[Task](),
        )
        try:
            while len(children) <= MAX_TREE_TASKS:
                if parent.node == self._finder.node:
                    page = await self._list_here(caller, request)
                else:
                    page = await self._finder.ask(caller, parent.node, "ListTasks", request, wire.TaskPage)
                children += page.tasks
                if not page.next_page_token:
                    break
                request.page_token = page.next_page_token
        except NotFound:
            pass  # The executor has pruned it.
        except CoveyError:
            if parent.node not in tree.unreachable:
                tree.unreachable.append(parent.node)
        return children[::-1]

    async def _list_here(self, caller: Caller, request: wire.ListTasksRequest) -> wire.TaskPage:
        found, token = await self._store.scan(lambda db: listing.page(db, caller.scope, self._finder.node, request))
        return wire.TaskPage(tasks=[rows.listed(self._finder.shown(row)) for row in found], next_page_token=token)

    async def _executor_of(self, caller: Caller, given: str) -> str:
        """The peer that holds a task's children and inbox, or ''."""
        found = await self._finder.find(caller, given)
        return found.node if isinstance(found, Task) else found.executor


def _as_asked(attempt: int, answer: A) -> A:
    """A peer that keeps no attempts answers with the current one, whichever is named."""
    if attempt not in (0, answer.attempt):
        raise attempts.not_kept(answer.task_id, attempt)
    return answer
