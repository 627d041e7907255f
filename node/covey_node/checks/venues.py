"""Has a check run where its `on` says. A repository's check gets an inquiry, and a node's profile a run here."""

import asyncio
from collections import Counter
from dataclasses import replace
from functools import partial

from covey.backoff import Backoff
from covey.errors import CoveyError, Unavailable, WrongState
from covey.v1.check_pb2 import Guard, Judgement, RunCheckRequest
from covey.v1.node_pb2 import Worker
from covey_node.checks import decisions, guards, screening
from covey_node.checks.cases import Case, Record
from covey_node.checks.decisions import Finding, Status
from covey_node.checks.declared import EXECUTOR, FILE, Declared
from covey_node.checks.examiner import Examiner
from covey_node.checks.inquiry import OLD_TESTS, Inquiry
from covey_node.delegation.grants import Seals
from covey_node.delegation.workers import MeshWorkers
from covey_node.membership.mesh import Mesh
from covey_node.shortages import Say
from covey_node.store.transaction import Reader
from covey_node.users.callers import acting_user, may_use, user_name
from covey_node.workers.turn import Host
from covey_node.worktrees.transfers import Transfers

_SINCE_PROTOCOL = 2
_CALL_TIMEOUT_S = 86_400
_BACKOFF = Backoff.doubling(0.1, 30.0)
# A check may be what takes its node down.
_MOST_LIVES = 3


class Venues:
    def __init__(
        self,
        db: Reader,
        host: Host,
        mesh: Mesh,
        workers: MeshWorkers,
        transfers: Transfers,
        examiner: Examiner,
        inquiry: Inquiry,
        seals: Seals,
    ) -> None:
        self._seals = seals
        self._db, self._host, self._mesh, self._workers = db, host, mesh, workers
        self._node, self._transfers, self._examiner, self._inquiry = host.catalog.node, transfers, examiner, inquiry
        self._asked = Counter[str]()
        self._changed = asyncio.Event()
        workers.on_changed.append(self._wake)
        mesh.directory.on_changed.append(self._wake)

    async def judge(self, case: Case, record: Record, say: Say = lambda _: None) -> Finding:
        """Fills in the case's decision. It waits for a node that is away."""
        if finding := screening.as_handed(case):
            return finding
        try:
            if case.base.by_worker or case.base.tests_from:
                case.decision.doubt = await self._host.shortages.outlasted(partial(self._doubt, case), say)
            if not isinstance(check := case.profile, Declared):
                return await self._inquiry.judge_by_profile(case, record, say)
            guard = await self._host.shortages.outlasted(partial(self._guard, case, check), say)
            lives, pauses = set[tuple[str, str]](), _BACKOFF.pauses()
            while (place := await self._place(case, check, say))[0] != self._node:
                if finding := await screening.at_origin(self._db, case, await self._examiner.objects_of(case)):
                    return finding
                if link := self._mesh.links.get(place[0]):
                    lives.add((place[0], link.hello.boot_id))
                if len(lives) > _MOST_LIVES:
                    why = f"{place[0]} went down during the check, again and again; a retry repeats the check alone"
                    return Finding(Status.INTERRUPTED, "restart", why)
                try:
                    return await self._ask(*place, case, guard, say)
                except Unavailable:
                    await pauses.wait()
            case.decision.node = self._node
            if place[1]:
                case = replace(case, worker=self._host.catalog.worker_settings()[place[1]], workspace=None)
            return await self._inquiry.judge(case, check, guard, record, say)
        except CoveyError as error:
            return decisions.cannot_run(error.message)

    async def _doubt(self, case: Case) -> str:
        return await screening.doubt(case, await self._examiner.objects_of(case))

    async def _guard(self, case: Case, check: Declared) -> Guard:
        if case.trial or not check.base_tests:
            return Guard()
        guard = await guards.make(await self._examiner.objects_of(case), case.base, case.commit, check.base_tests)
        db, decision = self._db, case.decision
        guard.insists = decision.recheck or decisions.was_warned(db, case.row, case.base.name, decision)
        return guard

    async def _place(self, case: Case, check: Declared, say: Say) -> tuple[str, str]:
        """A node in reach, and the worker whose sandbox it gets there. None is named for the case's own."""
        row, has_waited = case.row, False
        while True:
            changed = self._changed
            if isinstance(check.on, dict):
                places = await self._labelled(case, check.name, check.on)
            elif check.on == EXECUTOR and row.executor:
                if not self._mesh.directory.holders.is_member(row.peer_key):
                    raise WrongState(f"{row.executor} is to run it, and was removed from the mesh")
                places = [(row.executor, row.task.worker)]
            else:
                places = [(self._node, "")]
            if place := next((place for place in places if self._workers.is_reachable(place[0])), None):
                if has_waited:
                    say("")
                return place
            if not has_waited:
                say(f"the check {check.name} waits for {' or '.join(sorted({node for node, _ in places})[:5])}")
            has_waited = True
            await changed.wait()

    async def _labelled(self, case: Case, name: str, labels: dict[str, str]) -> list[tuple[str, str]]:
        """The best first. Only where the user may use a worker, so that a check opens no node to anyone."""
        task, user = case.row.task, user_name(case.row.scope, self._node)
        came_by_a_peer = (task.root_node or case.base.node) not in ("", self._node)

        def matching() -> list[Worker]:
            return [each for each in self._workers.known_as("") if labels.items() <= dict(each.labels).items()]

        def order(worker: Worker) -> tuple[object, ...]:
            is_its_own = (worker.node, worker.name) == (task.node, task.worker)
            is_far = worker.node != self._node
            return worker.draining, worker.paused, self._asked[worker.node], is_far, not is_its_own, worker.handle

        if not matching():
            await self._workers.refresh_all()
        wanted = ", ".join(f"{key}={value}" for key, value in labels.items())[:200]
        if not (found := matching()):
            raise WrongState(f"no node has a worker with the labels {wanted}; see `on` of {name} in {FILE}")
        usable = [each for each in found if may_use(each, user, via_peer=came_by_a_peer or each.node != self._node)]
        if not usable:
            raise WrongState(f"its user may use no worker with the labels {wanted}, such as {found[0].handle}")
        usable = [each for each in usable if not self._is_too_old(each.node)] or usable
        own = (self._node, task.worker) if case.worker else None
        places = [(each.node, each.name) for each in sorted(usable, key=order)]
        return [(self._node, "") if place == own else place for place in places]

    async def _ask(self, node: str, worker: str, case: Case, guard: Guard, say: Say) -> Finding:
        row, decision = case.row, case.decision
        decision.node = node
        if self._is_too_old(node):
            raise WrongState(f"{node} is to run it, and its Covey is too old for that; upgrade it")
        request = RunCheckRequest(decision=decision, base=case.base, guard=guard, worker=worker, trial=bool(case.trial))
        request.acting_user = acting_user(row.scope, self._node)
        request.acting_user_id = self._mesh.directory.holders.id_of(row.scope)
        grant = row.assignment(self._db).grant if row.seq else self._seals.of_queue(row.scope, case.base)
        request.task_id, request.grant = row.task.task_id, self._seals.renewed(row.scope, grant)
        self._asked[node] += 1
        say(f"the check {decision.profile} runs on {node}")
        try:
            with self._transfers.lending(
                node, decision.id, row.scope, case.base, guards.commits_of(case.base, case.commit, guard)
            ):
                answer = await self._mesh.links.call(node, "RunCheck", request, Judgement, _CALL_TIMEOUT_S)
        except Unavailable:
            raise
        except CoveyError as error:
            raise WrongState(f"{node} is to run it, and says: {error.message}") from None
        finally:
            self._asked[node] -= 1
            say("")
        if decision.task_id:
            await self._host.shortages.outlasted(partial(asyncio.to_thread, self._keep_outputs, case, answer), say)
        return decisions.adopt(decision, answer)

    def _keep_outputs(self, case: Case, answer: Judgement) -> None:
        (folder := self._examiner.outputs_of(case)).mkdir(parents=True, exist_ok=True)
        names = {"setup", *case.profile.commands, OLD_TESTS}
        if any(check.name not in names for check in answer.decision.checks):
            raise WrongState(f"{case.decision.node} tells of a command that the check does not have")
        for name in names.intersection(answer.outputs):
            (folder / name).write_bytes(answer.outputs[name])

    def _is_too_old(self, node: str) -> bool:
        return bool((link := self._mesh.links.get(node)) and link.protocol < _SINCE_PROTOCOL)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
