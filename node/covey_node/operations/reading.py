"""Looking at tasks."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

from covey.errors import CoveyError, NotFound
from covey.limits import MAX_LIST_PAGE, MAX_LISTED_BYTES, MAX_TREE_TASKS, MAX_WAIT_S
from covey.v1 import task_service_pb2 as wire
from covey.v1.task_pb2 import Task
from covey_node.clock import Clock, in_stints
from covey_node.operations.finding import Finder
from covey_node.operations.registry import beyond_the_grant, operation
from covey_node.store.database import Store
from covey_node.store.transaction import Reader
from covey_node.tasks import attempts, inbox, kin, listing, recency, reports, rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.queue_places import QueuePlaces
from covey_node.tasks.rows import Row
from covey_node.users.callers import Caller

A = TypeVar("A", Task, wire.OutputPage)


class Reading:
    def __init__(self, store: Store, clock: Clock, finder: Finder, changes: Changes) -> None:
        self._store, self._clock, self._finder, self._changes = store, clock, finder, changes

    @operation("GetTask", forwardable=True)
    async def get(self, caller: Caller, request: wire.GetTaskRequest) -> Task:
        found = await self._finder.find(caller, request.task_id)
        if isinstance(found, Task):
            if not (request.with_prompt or request.attempt or (request.with_attempts and found.attempt > 1)):
                return found
            return _as_asked(request.attempt, await self._finder.ask(caller, found.origin, "GetTask", request, Task))
        db, is_current = self._store.reader, request.attempt in (0, found.task.attempt)
        task = next(self._shown([found])) if is_current else attempts.get(db, found, request.attempt)
        if request.with_prompt:
            task.prompt = found.assignment(db).spec.prompt
        if request.with_attempts:
            attempts.add_earlier(db, found, task)
        return task

    @operation("ListTasks", forwardable=True)
    async def list_tasks(self, caller: Caller, request: wire.ListTasksRequest) -> wire.TaskPage:
        if caller.families and request.HasField("by_change"):
            raise beyond_the_grant("a list of all changes", self._finder.node)
        if request.HasField("by_change"):
            found, token, total = await self._store.scan(lambda db: recency.page(db, caller.scope, request))
            return await self._filled(wire.TaskPage(next_page_token=token, total=total), found)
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
        def read(db: Reader) -> tuple[list[Row], int]:
            return listing.in_brief(db, listing.tied_together(db, caller.scope, request.task_id))

        tied, cut_at = await self._store.scan(read)
        tied = self._reached(caller, tied)
        growing = _GrowingTree()
        if tied:
            await in_stints(self._clock, growing.add(self._shown(tied)))
        else:
            deque(growing.add([await self.get(caller, wire.GetTaskRequest(task_id=request.task_id))]))
        growing.tree.truncated |= bool(cut_at)
        return await self._with_descendants(caller, growing)

    async def grown(self, caller: Caller, tree: wire.TaskTree) -> wire.TaskTree:
        """Another origin's tree, with the descendants that only the user's home may ask for."""
        growing = _GrowingTree()
        await in_stints(self._clock, growing.add(tree.tasks))
        growing.tree.truncated |= tree.truncated
        return await self._with_descendants(caller, growing)

    async def _with_descendants(self, caller: Caller, growing: "_GrowingTree") -> wire.TaskTree:
        while parents := growing.next_parents():
            await self._add_children(caller, parents, growing)
        return growing.tree

    async def _add_children(self, caller: Caller, parents: list[Task], growing: "_GrowingTree") -> None:
        for children in await asyncio.gather(*(self._children(caller, parent, growing.tree) for parent in parents)):
            await in_stints(self._clock, growing.add(children))

    async def _children(self, caller: Caller, parent: Task, tree: wire.TaskTree) -> list[Task]:
        request = wire.ListTasksRequest(parent_id=parent.task_id, page_size=MAX_LIST_PAGE)
        children, size_bytes = list[Task](), 0
        try:
            while len(children) <= MAX_TREE_TASKS and size_bytes <= MAX_LISTED_BYTES:
                if parent.node == self._finder.node:
                    page = await self._list_here(caller, request)
                else:
                    page = await self._finder.ask(caller, parent.node, "ListTasks", request, wire.TaskPage)
                children += page.tasks
                size_bytes += page.ByteSize()
                if not page.next_page_token:
                    break
                request.page_token = page.next_page_token
            else:
                tree.truncated = True
        except NotFound:
            pass  # The executor has pruned it.
        except CoveyError:
            if parent.node not in tree.unreachable:
                tree.unreachable.append(parent.node)
        return children[::-1]

    async def _list_here(self, caller: Caller, request: wire.ListTasksRequest) -> wire.TaskPage:
        found, token = await self._store.scan(lambda db: listing.page(db, caller.scope, self._finder.node, request))
        return await self._filled(wire.TaskPage(next_page_token=token), self._reached(caller, found))

    def _reached(self, caller: Caller, found: list[Row]) -> list[Row]:
        return [row for row in found if kin.reaches(self._store.reader, caller, row)] if caller.families else found

    async def _filled(self, page: wire.TaskPage, found: list[Row]) -> wire.TaskPage:
        await in_stints(self._clock, map(page.tasks.append, map(rows.listed, self._shown(found))))
        return page

    def _shown(self, found: list[Row]) -> Iterator[Task]:
        """They are one user's. It uses the list up, so that a large answer is not in memory twice."""
        places = QueuePlaces(self._store.reader, found[0].scope if found else "")
        found.reverse()
        while found:
            yield places.added_to(self._finder.shown(row := found.pop()), row)

    async def _executor_of(self, caller: Caller, given: str) -> str:
        """The peer that holds a task's children and inbox, or ''."""
        found = await self._finder.find(caller, given)
        return found.node if isinstance(found, Task) else found.executor


class _GrowingTree:
    """It grows level by level, until it is full."""

    def __init__(self) -> None:
        self.tree = wire.TaskTree()
        self._seen: set[tuple[str, str]] = set()
        self._parents: deque[Task] = deque()
        self._size_bytes = 0

    def add(self, tasks: Iterable[Task]) -> Iterator[None]:
        """It may be paused at each task."""
        for task in tasks:
            if (task.origin, task.task_id) in self._seen:
                continue
            if len(self.tree.tasks) == MAX_TREE_TASKS or self._size_bytes > MAX_LISTED_BYTES:
                self.tree.truncated = True
                return
            self._seen.add((task.origin, task.task_id))
            self.tree.tasks.append(brief := rows.listed(task))
            self._size_bytes += brief.ByteSize()
            if task.children:
                self._parents.append(self.tree.tasks[-1])
            yield

    def next_parents(self) -> list[Task]:
        """Those whose children come next: no more than it takes to fill the tree."""
        parents, room = list[Task](), MAX_TREE_TASKS - len(self.tree.tasks)
        while self._parents and room >= 0 and not self.tree.truncated:
            parents.append(self._parents.popleft())
            room -= parents[-1].children
        return parents


def _as_asked(attempt: int, answer: A) -> A:
    """A peer that keeps no attempts answers with the current one, whichever is named."""
    if attempt not in (0, answer.attempt):
        raise attempts.not_kept(answer.task_id, attempt)
    return answer
