"""Runs a repository's checks on any commit in this node's store, tied to no task."""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import starmap
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from covey.ids import new_id
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task
from covey_node.checks import decisions, declared
from covey_node.checks.cases import Case
from covey_node.checks.decisions import Finding
from covey_node.checks.settings import Profile
from covey_node.checks.venues import Venues
from covey_node.clock import Clock
from covey_node.shortages import Say
from covey_node.tasks.rows import Row

T = TypeVar("T")
# A profile, and the folder in which its commands start.
Placed = tuple[Profile, PurePosixPath]

# The worker under whose name the node's owner sees a trial, and can evict it.
_HOLDER = "checks"


class Trial(NamedTuple):
    decision: Decision
    finding: Finding


class Trials:
    def __init__(self, node: str, clock: Clock, venues: Venues) -> None:
        self._node, self._clock, self._venues = node, clock, venues

    async def run(
        self, scope: str, base: Base, commit: str, say: Say = lambda _: None, also: Iterable[Placed] = ()
    ) -> list[Trial]:
        """One for each of the base's checks, on the commit as it is: nothing is protected, and no test is put back.

        A check that tolerates failures accepts those that `base.commit` has, and its decision then says `tolerated`.
        No other tries the base. One that is `on` the executor runs here.
        Nothing of it is stored, so its caller decides what a crash repeats. Shortages are waited out.
        `also` are profiles of the node's to run beside them.
        """
        row = Row(Task(worker=_HOLDER, node=self._node), scope)

        async def run(profile: Profile, within: PurePosixPath) -> Trial:
            decision = Decision(id=new_id(), node=self._node, commit=commit, opened_at=self._clock.now())
            decision.declared = isinstance(profile, declared.Declared)
            decision.profile, decision.profile_version = profile.name, profile.version
            finding = await self._venues.judge(
                Case(row, decision, profile, base, within=within, trial=commit), lambda _: None, say
            )
            decisions.conclude(decision, finding, self._clock.now())
            return Trial(decision, finding)

        return await side_by_side(
            starmap(run, [*((each, PurePosixPath()) for each in declared.parse(base.checks)), *also])
        )


async def side_by_side(runs: Iterable[Awaitable[T]]) -> list[T]:
    """However it ends, all of them have ended."""
    if len(listed := list(runs)) < 2:
        return [await run for run in listed]
    tasks = list(map(asyncio.ensure_future, listed))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks)
