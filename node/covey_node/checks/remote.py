"""At the origin of a worktree task that runs on a peer: its own profile judges, and its own record labels."""

from covey.v1.coding_pb2 import Verification
from covey.v1.mesh_pb2 import Envelope, Verdict
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, CancelCause, Outcome, State
from covey_node.checks import decisions, gate
from covey_node.checks.decisions import Label
from covey_node.checks.judge import Judge
from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.settings import DEFAULT_ROLE
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.workers import MeshWorkers
from covey_node.store.transaction import Tx
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER, is_nobody
from covey_node.workers.catalog import Catalog
from covey_node.workspaces.sandbox import bubblewrap_fault


class RemoteChecks:
    def __init__(
        self,
        lifecycle: Lifecycle,
        origin: Origin,
        outbox: Outbox,
        catalog: Catalog,
        workers: MeshWorkers,
        profiles: Profiles,
        judge: Judge,
    ) -> None:
        self._lifecycle, self._origin, self._outbox, self._catalog = lifecycle, origin, outbox, catalog
        self._workers, self._profiles, self._judge = workers, profiles, judge
        # Ahead of the listeners that send the assignment, and that hold an ending back.
        origin.interceptors.insert(0, self._relabel)
        judge.on_verdict.append(self._send)

    def bind(self, tx: Tx, row: Row) -> None:
        if not (row.executor and row.task.worktree.branch):
            return
        assignment, worker = row.assignment(tx), self._workers.get(row.executor, row.task.worker)
        site = Site.of_base(assignment.base, row.task.origin)
        # A peer that is out of reach may have a worker of which this node has not heard, and that must not slip by.
        roles = [worker.role] if worker else [row.task.worker, DEFAULT_ROLE]
        profile = next(filter(None, (self._profiles.covering(role, site) for role in roles)), None)
        if profile:
            excuse, name = self._excuse(row), profile.name
        else:
            excuse, name = self._profiles.why_uncovered(row.task.origin, row.task.worker, roles[-1], site), ""
        assignment.origin_profile = "" if excuse else name
        row.store_assignment(tx, assignment)
        if excuse:
            gate.skip(tx, row, excuse, name)
            self._lifecycle.save(tx, row)

    def _excuse(self, row: Row) -> str:
        if is_nobody(row.scope):
            return gate.NOBODY
        unconfined = self._catalog.node_settings().sandbox == "off" or bubblewrap_fault()
        return gate.NO_SANDBOX if unconfined and row.scope != OWNER else ""

    def _profile_of(self, tx: Tx, row: Row) -> str:
        return row.assignment(tx).origin_profile if row.executor and row.task.worktree.branch else ""

    def _relabel(self, tx: Tx, row: Row, run: Task) -> bool:
        if not self._profile_of(tx, row):
            run.verification.node = run.verification.node and row.executor
            if row.task.worktree.branch:
                _keep_excuse(row, run)
            return False
        if run.state != State.CHECKING or run.turns != row.task.turns:
            self._judge.cancel(tx, row)
        run.verification.CopyFrom(self._verification(tx, row, run))
        if run.outcome == Outcome.COMPLETED and run.verification.label != Label.VERIFIED:
            run.state, run.outcome, run.reason_code = State.FAILED, Outcome.FAILED, "not_verified"
            run.reason = f"{row.executor} says that it completed, but this node has not accepted its commit"
        return False

    def _verification(self, tx: Tx, row: Row, run: Task) -> Verification:
        decision = decisions.latest(tx, row, run.attempt)
        if run.state == State.COMPLETED and (unclaimed := gate.unless_claimed(run.outcome, decision)):
            return unclaimed
        if decision and (decision.turn == run.turns or run.state != State.CHECKING):
            return decisions.verification_of(decision, run.worktree.commit)
        if run.state == State.CHECKING:
            return Verification(label=Label.PENDING, node=row.task.origin, profile=self._profile_of(tx, row))
        if run.state in ENDINGS and run.verification.label == Label.CANCELLED:
            return Verification(label=Label.CANCELLED)
        if run.state == State.COMPLETED:
            return Verification(label=Label.EVIDENCE_UNAVAILABLE)
        return Verification(label=Label.UNCHECKED, reason=gate.UNFINISHED if run.state in ENDINGS else "")

    def moved(self, tx: Tx, row: Row) -> None:
        task = row.task
        if not (profile := self._profile_of(tx, row)):
            return
        if row.ended:
            self._cancel(tx, row)
        elif task.state == State.CHECKING and not (task.cancel_requested or task.verification.decision_id):
            self._judge.open(tx, row, profile)

    def stop_asked(self, tx: Tx, row: Row, cause: CancelCause) -> None:
        if self._profile_of(tx, row):
            self._cancel(tx, row)

    def _cancel(self, tx: Tx, row: Row) -> None:
        if row.task.verification.label == Label.PENDING:
            self._judge.cancel(tx, row)
            row.task.verification.label = Label.CANCELLED
            self._lifecycle.save(tx, row)

    def _send(self, tx: Tx, row: Row, verdict: Verdict) -> None:
        if row.executor:
            verdict.key.CopyFrom(self._origin.key(row))
            self._outbox.put(tx, row.executor, Envelope(verdict=verdict), row.seq)


def _keep_excuse(row: Row, run: Task) -> None:
    """Why the origin does not judge is what its user can change. The peer's reason counts too if it has a profile."""
    own, theirs = row.task.verification, run.verification
    if own.label == Label.UNCHECKED and own.reason and theirs.label in ("", Label.UNCHECKED):
        also = f"; on {row.executor}, {theirs.reason}" if theirs.profile and run.state in ENDINGS else ""
        theirs.CopyFrom(Verification(label=Label.UNCHECKED, profile=own.profile, reason=own.reason + also))
