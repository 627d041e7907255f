"""Takes each decision from opened to closed, and has its verdict carried out where the task runs."""

import logging
from collections.abc import Callable

from covey.ids import new_id
from covey.v1.check_pb2 import Decision
from covey.v1.mesh_pb2 import Verdict
from covey.words import Outcome, State
from covey_node.checks import decisions
from covey_node.checks.decisions import OPEN, Ending, Status
from covey_node.checks.examiner import Examiner, Finding
from covey_node.checks.profiles import Profiles
from covey_node.checks.settings import Profile
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.jobs import Jobs
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.worktrees.stores import remove_tree

log = logging.getLogger(__name__)

_CUT_OFF = Finding(Status.INTERRUPTED, "restart", "the node stopped during the check, which is not run again by itself")
_PROFILE_GONE = Finding(Status.BLOCKED, "check_cannot_run", "its profile was removed, or checks were turned off")


class Judge:
    def __init__(self, node: str, store: Store, lifecycle: Lifecycle, profiles: Profiles, examiner: Examiner) -> None:
        self._node, self._store, self._lifecycle = node, store, lifecycle
        self._profiles, self._examiner = profiles, examiner
        self.jobs = Jobs()
        self.on_verdict: list[Callable[[Tx, Row, Verdict], None]] = []

    def open(self, tx: Tx, row: Row, profile: str, workspace_digest: str = "", fault: str = "") -> None:
        """For a task that is `checking`. A `fault` says why what its worker left cannot be copied."""
        task = row.task
        decision = Decision(
            id=new_id(),
            task_id=task.task_id,
            attempt=task.attempt,
            turn=task.turns,
            node=self._node,
            profile=profile,
            commit=task.worktree.commit,
            workspace_digest=workspace_digest,
            status=Status.WAITING,
            opened_at=tx.now,
        )
        tx.after_commit(lambda: log.info("The check of %s is bound to the profile %s", task.task_id, profile))
        if fault := fault or task.worktree.omitted:
            finding = Finding(Status.BLOCKED, "not_checkable", f"the workspace cannot be copied exactly: {fault}")
            self._decide(tx, row, decision, finding)
        else:
            self._queue(tx, row, decision)

    def cancel(self, tx: Tx, row: Row) -> None:
        """Closes the task's open decision, if it has one. The caller saves or ends the task."""
        if (decision := decisions.latest(tx, row, row.task.attempt)) and decision.status in OPEN:
            self._close(tx, row, decision, Finding(Status.CANCELLED, "cancelled", "the task was stopped"))
            tx.after_commit(lambda: self.jobs.cancel(row.seq))

    def recover(self, tx: Tx) -> None:
        for seq, decision in decisions.still_open(tx):
            if decision.status == Status.RUNNING:
                self._decide(tx, rows.get(tx, seq), decision, _CUT_OFF)
            else:
                self._queue(tx, rows.get(tx, seq), decision)

    def forget(self, tx: Tx, row: Row) -> None:
        async def remove(decision_ids: list[str]) -> None:
            for decision_id in decision_ids:
                await remove_tree(self._examiner.outputs(decision_id))

        if decision_ids := tx.column("SELECT id FROM decisions WHERE task = ?", row.seq):
            tx.after_commit(lambda: self.jobs.start(row.seq, remove(decision_ids)))

    def _queue(self, tx: Tx, row: Row, decision: Decision) -> None:
        if not (profile := self._profiles.named(decision.profile)):
            self._decide(tx, row, decision, _PROFILE_GONE)
            return
        decision.profile_version = profile.version
        self._record(tx, row, decision)
        self._lifecycle.save(tx, row)
        tx.after_commit(lambda: self.jobs.start(row.seq, self._hear(row, decision, profile)))

    async def _hear(self, row: Row, decision: Decision, profile: Profile) -> None:
        def if_open(tx: Tx) -> Row | None:
            stored = decisions.by_id(tx, row.scope, decision.id)
            return rows.get(tx, row.seq) if stored and stored.status in OPEN else None

        def record(tx: Tx) -> None:
            if current := if_open(tx):
                self._record(tx, current, decision)
                self._lifecycle.save(tx, current)

        def decide(tx: Tx) -> None:
            if current := if_open(tx):
                self._decide(tx, current, decision, finding, profile.attempts)

        try:
            finding = await self._examiner.examine(self._examiner.case(row, decision, profile), record)
        except Exception as error:
            log.exception("The check of %s failed", decision.task_id)
            finding = Finding(Status.BLOCKED, "internal", f"the check failed with {type(error).__name__}; see the log")
        await self._store.write_until_stored(decide)

    def _record(self, tx: Tx, row: Row, decision: Decision) -> None:
        decisions.save(tx, row, decision)
        row.task.verification.CopyFrom(decisions.verification_of(decision, row.task.worktree.commit))

    def _close(self, tx: Tx, row: Row, decision: Decision, finding: Finding) -> None:
        decision.status, decision.reason_code, decision.closed_at = finding.status, finding.code, tx.now
        decision.reason = finding.reason[: decisions.MAX_REASON_CHARS].encode(errors="replace").decode()
        for check in decision.checks:
            if check.ending == Ending.RUNNING:
                check.ending = Ending.CANCELLED if finding.status == Status.CANCELLED else Ending.INTERRUPTED
        self._record(tx, row, decision)
        how = "was judged" if finding.status in (Status.ACCEPTED, Status.REJECTED) else "could not run"
        said = f"{finding.status} {decision.reason!r}" if decision.reason else finding.status
        tx.after_commit(lambda: log.info("The check of %s %s: %s", decision.task_id, how, said))

    def _decide(self, tx: Tx, row: Row, decision: Decision, finding: Finding, attempts: int = 0) -> None:
        self._close(tx, row, decision, finding)
        self._lifecycle.save(tx, row)
        verdict = Verdict(
            attempt=decision.attempt,
            turn=decision.turn,
            commit=decision.commit,
            verification=row.task.verification,
            state=State.FAILED,
            reason_code=decision.reason_code,
            reason=decision.reason,
        )
        if finding.status == Status.ACCEPTED:
            verdict.state = State.COMPLETED
        elif finding.status == Status.INTERRUPTED:
            verdict.state = State.INTERRUPTED
        elif finding.status != Status.REJECTED:
            verdict.outcome = Outcome.BLOCKED
        elif (left := attempts - decisions.rejections(tx, row)) > 0:
            verdict.state, verdict.note = State.QUEUED, _note(decision, finding.excerpt, left)
        else:
            verdict.reason = f"the check rejected it: {decision.reason}"
        for listener in self.on_verdict:
            listener(tx, row, verdict)


def _note(decision: Decision, excerpt: str, left: int) -> str:
    quoted = "".join(f"\n> {line}" for line in excerpt.splitlines())
    return (
        f"The acceptance check {decision.profile} rejected your work ({decision.reason_code}): {decision.reason}\n"
        f"Mend the cause and report again. Only changed files get a new check. Checks left: {left}."
        + (quoted and f"\nThe end of its output:{quoted}")
    )
