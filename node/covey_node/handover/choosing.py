"""Which node is to be the origin of what a user sends: where it is already, where its ties are, or what they chose."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial

from covey.errors import InvalidArgument, NotFound
from covey.v1.task_pb2 import Task, TaskSpec
from covey.words import ME, TASK
from covey_node.delegation.workers import MeshWorkers
from covey_node.operations.finding import Finder
from covey_node.store.transaction import Reader
from covey_node.tasks import handed, rows
from covey_node.users.callers import Caller, may_use, user_name


def names_in(spec: TaskSpec, refs: Collection[str]) -> Iterator[str]:
    """The tasks that it is tied to. `refs` are the bases that are none."""
    yield from (*spec.after, *spec.after_any)
    yield from filter(None, [spec.follows, "" if spec.base in refs else spec.base.removeprefix(TASK)])
    if spec.context.startswith(TASK):
        yield spec.context.removeprefix(TASK)


class Choosing:
    def __init__(self, db: Reader, finder: Finder, workers: MeshWorkers, default: Callable[[], str]) -> None:
        self._node, self._db, self._finder, self._workers, self.default = finder.node, db, finder, workers, default

    async def choose(
        self, caller: Caller, what: str, asked: str, at: str, specs: Collection[TaskSpec], ties: Iterable[str]
    ) -> str:
        """`at` is the origin of `what`, if that exists. `ties` are the other tasks that it names."""
        if at and asked not in ("", at):
            raise handed.elsewhere(what, at)
        tied = await self.origins_of(caller, ties)
        if len(origins := {*tied, *filter(None, [at, asked])}) > 1:
            chosen = f", and {what} is for {at or asked}" * bool(at or asked)
            raise InvalidArgument(
                f"work can build only on work of its own origin, but {described(tied)}{chosen}",
                "Leave --origin out, or wait for the other work and start from its branch.",
            )
        if origins:
            node = origins.pop()
            if node != self._node and not tied and any(spec.context for spec in specs):
                raise InvalidArgument("a conversation cannot be handed over", "Send it without --origin.")
            return node
        if not (default := self.default()) or any(spec.context for spec in specs):
            return self._node
        # Another origin would gain nothing for those, and might not be let in.
        return self._node if any(self.needing_this_node(caller, specs)) else default

    def needing_this_node(self, caller: Caller, specs: Iterable[TaskSpec]) -> Iterator[bool]:
        """For each, whether no other node has a worker to run it, or none to review it."""
        only_here = cache(partial(self._is_only_here, user_name(caller.scope, self._node)))
        for spec in specs:
            reviewer = "" if spec.review == ME else spec.review
            yield only_here(spec.worker, frozenset(spec.labels.items())) or only_here(reviewer, frozenset())

    async def origins_of(self, caller: Caller, names: Iterable[str]) -> dict[str, str]:
        """By origin, one of its tasks. An unknown name is for the chosen origin to refuse."""
        found: dict[str, str] = {}
        for name in dict.fromkeys(names):
            if record := handed.named(self._db, caller.scope, name):
                found.setdefault(record.origin.node, name)
            elif (row := rows.resolve(self._db, caller.scope, name)) and not row.sender:
                found.setdefault(self._node, name)
            elif node := await self._origin_of_other(caller, name):
                found.setdefault(node, name)
            else:
                break
        return found

    async def _origin_of_other(self, caller: Caller, name: str) -> str:
        """One that an origin has started by itself, such as a repair, or a descendant of any task."""
        with contextlib.suppress(NotFound):
            task = found if isinstance(found := await self._finder.find(caller, name), Task) else found.task
            is_handed = task.origin in (origin.node for origin in handed.origins_of(self._db, caller.scope))
            return task.origin if is_handed and not task.parent_id else self._node
        return ""

    def _is_only_here(self, user: str, worker: str, labels: frozenset[tuple[str, str]]) -> bool:
        word, at, node = worker.partition("@")
        if at or not (word or labels):
            return node == self._node
        matches = [each for each in self._workers.known_as(word) if labels.issubset(each.labels.items())]
        is_here = any(each.node == self._node for each in matches)
        return is_here and not any(each.node != self._node and may_use(each, user, via_peer=True) for each in matches)


def described(origins: dict[str, str]) -> str:
    return " and ".join(f"{name} is on {node}" for node, name in origins.items())
