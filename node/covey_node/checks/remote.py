"""At the origin of a worktree task that runs on a peer: its own profile judges, and its own record labels."""

from collections.abc import Callable, Sequence

from covey.errors import WrongState
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Verification
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, REVIEW, Outcome, State
from covey_node.checks import decisions, declared, excuses, labels, verdicts
from covey_node.checks.labels import Label
from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.settings import DEFAULT_ROLE
from covey_node.delegation.verdicts import is_judged_by_origin, is_only_a_message
from covey_node.delegation.workers import MeshWorkers
from covey_node.store.transaction import Tx
from covey_node.tasks import stage_rows
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.places import Place
from covey_node.tasks.rows import Row
from covey_node.tasks.stage_rows import Interrupted
from covey_node.users.callers import is_nobody
from covey_node.workers.catalog import Catalog

_NEVER_JUDGED = (Label.CANCELLED, Label.EVIDENCE_UNAVAILABLE)


class RemoteChecks:
    def __init__(
        self,
        lifecycle: Lifecycle,
        catalog: Catalog,
        workers: MeshWorkers,
        profiles: Profiles,
        is_of_first_release: Callable[[str], bool],
    ) -> None:
        self._is_of_first_release = is_of_first_release
        self._lifecycle, self._catalog, self._workers, self._profiles = lifecycle, catalog, workers, profiles

    def bind(self, tx: Tx, row: Row) -> None:
        if not (row.executor and row.task.worktree.branch) or row.task.kind == REVIEW:
            return
        assignment = row.assignment(tx)
        if (
            assignment.origin_profile
            and _keeps_its_answer(tx, row)
            and not self._excuse(tx, row, assignment.origin_profile)
        ):
            return
        site = Site.of_base(assignment.base, row.task.origin)
        roles = self._roles_of(tx, row)
        profile = self._profiles.covering_first(roles, site)
        if profile or assignment.base.checks:
            excuse = self._excuse(tx, row, name := profile.name if profile else declared.FILE)
        else:
            excuse, name = self._profiles.why_uncovered(row.task.origin, row.task.worker, roles[-1], site), ""
        assignment.origin_profile = "" if excuse else name
        row.store_assignment(tx, assignment)
        if excuse:
            labels.skip(tx, row, excuse, name)
            self._lifecycle.save(tx, row)

    def leaving(self, tx: Tx, moving: Sequence[Row], place: Place) -> None:
        """A move sheds no check."""
        for row in moving:
            assignment, task = row.assignment(tx), row.task
            assignment.earlier_roles[:] = dict.fromkeys(self._roles_of(tx, row))
            assignment.origin_profile = ""
            row.store_assignment(tx, assignment)
            if not task.worktree.branch:
                continue
            profile = self._profiles.covering_first(
                assignment.earlier_roles, Site.of_base(assignment.base, task.origin)
            )
            if name := profile.name if profile else assignment.base.checks and declared.FILE:
                excuse = self._excuse_at(tx, row, name, place.executor, place.worker)
                if excuse and not self._excuse_at(tx, row, name, row.executor, task.worker):
                    raise WrongState(f"{task.task_id} would go unchecked there: {excuse}", "Name another worker.")

    def _roles_of(self, tx: Tx, row: Row) -> list[str]:
        if row.is_unplaced:
            known = self._workers.known_as(row.task.worker) if row.task.worker else []
            return [*row.assignment(tx).earlier_roles, *(worker.role for worker in known)]
        # A peer that is out of reach may have a worker of which this node has not heard, and that must not slip by.
        worker = self._workers.get(row.task.node, row.task.worker)
        return [*row.assignment(tx).earlier_roles, *([worker.role] if worker else [row.task.worker, DEFAULT_ROLE])]

    def _excuse_at(self, tx: Tx, row: Row, profile: str, executor: str, worker: str) -> str:
        if executor:
            return self._excuse(tx, row, profile)
        excuse = excuses.of_declared if row.assignment(tx).base.checks else excuses.of_profile
        return excuse(self._catalog, row.scope, self._catalog.worker_settings().get(worker))

    def note_children(self, tx: Tx, row: Row, run: Task) -> None:
        """Such a child is recorded only there, and may be `verified` by a profile of that node's alone."""
        if run.children and self._is_of_first_release(row.executor) and row.assignment(tx).base.checks:
            why = f"{declared.FILE} judges none of its children, whatever their label: {row.executor} is too old"
            run.notices.extend({why}.difference(run.notices))

    def _excuse(self, tx: Tx, row: Row, profile: str) -> str:
        checks = declared.parse(row.assignment(tx).base.checks)
        excuse = (excuses.of_declared if checks else excuses.of_profile)(self._catalog, row.scope, None)
        # Then nothing runs here, or a check that would is refused by itself.
        is_for_others = profile == declared.FILE and any(check.on != declared.ORIGIN for check in checks)
        return "" if excuse == excuses.NO_SANDBOX and is_for_others else excuse


def _keeps_its_answer(tx: Tx, row: Row) -> bool:
    """Whether this attempt only repeats the check. With no profile named, its executor would refuse, or run a turn."""
    stages = stage_rows.of_task(tx, row)
    last = [stage for stage in stages if stage.attempt == stages[-1].attempt]
    return row.assignment(tx).recheck or any(isinstance(stage.result, Interrupted) for stage in last)


def vet(tx: Tx, row: Row, run: Task) -> None:
    """An executor is not believed on what this node is to judge."""
    if row.plain or not is_judged_by_origin(tx, row):
        run.verification.node = run.verification.node and row.executor
        if row.task.worktree.branch:
            if run.verification.label in labels.PASSING and row.assignment(tx).base.checks:
                # A profile of the executor's does not stand in for the repository's checks.
                why = excuses.NOBODY if is_nobody(row.scope) else excuses.NO_SANDBOX
                run.verification.CopyFrom(Verification(label=Label.UNCHECKED, reason=why))
            _keep_excuse(row, run)
        return
    if is_only_a_message(row.task, run.worktree) and run.state in (State.CHECKING, State.COMPLETED):
        profile = row.assignment(tx).origin_profile
        run.verification.CopyFrom(Verification(label=Label.UNCHECKED, profile=profile, reason=labels.ONLY_A_MESSAGE))
        return
    if run.state == State.FAILED and verdicts.is_executors_objection(tx, row, run.verification):
        return
    latest = decisions.latest(tx, row, run.attempt)
    run.verification.CopyFrom(_verification(latest, row.assignment(tx).origin_profile, row, run))
    for decision in latest:
        decisions.pass_on_notices(decision, run)
    if run.outcome == Outcome.COMPLETED and not labels.is_accepted(run.verification):
        run.state, run.outcome, run.reason_code = State.FAILED, Outcome.FAILED, "not_verified"
        run.reason = f"{row.executor} says that it completed, but this node has not accepted its commit"


def _verification(latest: Sequence[Decision], profile: str, row: Row, run: Task) -> Verification:
    pending = Verification(label=Label.PENDING, node=row.task.origin, profile=profile)
    if latest and latest[0].turn == run.turns:
        return labels.verification_of(latest, run.worktree.commit)
    if run.state == State.COMPLETED and (unclaimed := labels.unless_claimed(run.outcome, latest)):
        return unclaimed
    # `labels.ending` says what has become of a check that was still to come.
    if run.state in (State.CHECKING, State.COMPLETED) or run.verification.label in _NEVER_JUDGED:
        return pending
    if latest:
        return labels.verification_of(latest, run.worktree.commit)
    if run.state in ENDINGS and run.verification.decision_id:
        # This node was restored from a copy that lacks the decision.
        return pending
    return Verification(label=Label.UNCHECKED, reason=labels.UNFINISHED if run.state in ENDINGS else "")


def _keep_excuse(row: Row, run: Task) -> None:
    """Why the origin does not judge is what its user can change. The peer's reason counts too if it has a profile."""
    own, theirs = row.task.verification, run.verification
    if own.label == Label.UNCHECKED and own.reason and theirs.label in ("", Label.UNCHECKED):
        also = f"; on {row.executor}, {theirs.reason}" if theirs.profile and run.state in ENDINGS else ""
        theirs.CopyFrom(Verification(label=Label.UNCHECKED, profile=own.profile, reason=own.reason + also))
