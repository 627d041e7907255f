"""Runs a repository's check for the peer that is to judge the work. Nothing of it is stored here but the commits."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from covey.errors import InvalidArgument, PermissionDenied, UnknownWorker
from covey.ids import new_id
from covey.limits import MIB
from covey.v1.check_pb2 import Decision, Judgement, RunCheckRequest
from covey.v1.mesh_pb2 import TaskKey
from covey.v1.task_pb2 import Task
from covey_node.checks import decisions, declared, excuses, guards
from covey_node.checks.cases import Case
from covey_node.checks.declared import Declared
from covey_node.checks.examiner import Examiner
from covey_node.checks.inquiry import Inquiry
from covey_node.delegation.executor import Executor
from covey_node.delegation.vouching import Vouching
from covey_node.membership.links import Links
from covey_node.store.transaction import Reader
from covey_node.tasks.rows import Row
from covey_node.users.callers import require_use, user_name
from covey_node.workers.turn import Host
from covey_node.worktrees.bases import require_sound
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.transfers import Transfers

_MAX_OUTPUTS_BYTES = MIB
_LOAN_S = 7 * 24 * 3600


class Hosting:
    def __init__(
        self,
        db: Reader,
        host: Host,
        links: Links,
        vouching: Vouching,
        executor: Executor,
        stores: Stores,
        transfers: Transfers,
        examiner: Examiner,
        inquiry: Inquiry,
    ) -> None:
        self._db, self._host, self._vouching, self._executor = db, host, vouching, executor
        self._transfers, self._examiner, self._inquiry = transfers, examiner, inquiry
        self._stores, self._in_use = stores, list[Path]()
        links.answer("RunCheck", RunCheckRequest, self._run)

    async def _run(self, peer: str, request: RunCheckRequest) -> Judgement:
        standing, asked, base = await self._vouching.settle(peer, request), request.decision, request.base
        if standing.objection:
            raise PermissionDenied(standing.objection)
        require_sound(base)
        base.deliver = False
        if not (check := declared.named(base.checks, asked.profile)):
            raise InvalidArgument("the base has no such check")
        case = self._case(peer, standing.scope, request, check)
        commits = guards.commits_of(base, asked.commit, request.guard)
        borrow = partial(self._transfers.borrow, peer, asked.id, standing.scope, base, commits)
        with self._using(self._stores.path_of(standing.scope, base)):
            await self._host.shortages.outlasted(borrow, lambda _: None)
            async with self._examiner.scratch() as case.outputs:
                finding = await self._inquiry.judge(case, check, request.guard, lambda _: None, lambda _: None)
                decisions.conclude(case.decision, finding, self._host.clock.now())
                outputs = await asyncio.to_thread(_ends_of, case.outputs)
        return Judgement(
            decision=case.decision, excerpt=finding.excerpt.encode(errors="replace").decode(), outputs=outputs
        )

    @contextlib.contextmanager
    def _using(self, store: Path) -> Iterator[None]:
        """First, old stores go that no task of this node's has used. What is needed again is borrowed again."""
        with contextlib.suppress(OSError):
            for old in set(self._stores.on_loan(time.time() - _LOAN_S)).difference(self._in_use):
                self._examiner.trash.put(old)
        self._in_use.append(store)
        try:
            yield
        finally:
            self._in_use.remove(store)

    def _case(self, peer: str, scope: str, request: RunCheckRequest, check: Declared) -> Case:
        catalog, asked = self._host.catalog, request.decision
        if not (worker := catalog.get(request.worker)):
            raise UnknownWorker(f"it has no worker {request.worker[:80]!r}")
        require_use(worker, user_name(scope, catalog.node), via_peer=True)
        if excuse := excuses.of_declared(catalog, scope, settings := catalog.worker_settings()[worker.name]):
            raise PermissionDenied(excuse)
        decision = Decision(id=new_id(), node=catalog.node, commit=asked.commit, declared=True, recheck=asked.recheck)
        decision.profile, decision.profile_version = check.name, check.version
        key = TaskKey(task_id=request.task_id, acting_user=request.acting_user, acting_user_id=request.acting_user_id)
        row = self._executor.find(self._db, peer, key) if request.task_id else None
        if row and row.task.worktree.branch and (row.scope, row.task.worker) == (scope, worker.name):
            # Its checkout is here, with what the worker's `setup` made.
            return replace(self._examiner.case(row, decision, check), base=request.base)
        row = Row(Task(worker=worker.name, node=catalog.node), scope)
        return Case(row, decision, check, request.base, settings, trial=asked.commit if request.trial else "")


def _ends_of(folder: Path) -> dict[str, bytes]:
    files, ends = list(folder.iterdir()), {}
    for file in files:
        with file.open("rb") as output:
            output.seek(max(os.fstat(output.fileno()).st_size - _MAX_OUTPUTS_BYTES // len(files), 0))
            ends[file.name] = output.read()
    return ends
