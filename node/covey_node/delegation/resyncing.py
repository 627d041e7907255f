"""Settles tasks between two nodes after one of them has lost part of its memory.

A node that was restored, or reborn empty, has a new epoch. It may have run what it no longer knows of,
so nothing that may have reached it, or left it, is sent again. The origin asks instead.
"""

from covey.ids import new_id
from covey.v1.mesh_pb2 import CancelRequest, Envelope, Inquiry
from covey_node.delegation.executor import Executor
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.removals import scopes_at_work
from covey_node.membership.identity import Identity
from covey_node.store import culprits
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, each_open_task
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import OPEN_SQL, Hold, Row

_RESTORED = "the node was restored from a copy in which the task was open, and it may have run since"


class Resyncing:
    def __init__(
        self,
        identity: Identity,
        lifecycle: Lifecycle,
        arrears: Arrears,
        outbox: Outbox,
        origin: Origin,
        executor: Executor,
    ) -> None:
        self._identity, self._lifecycle, self._outbox = identity, lifecycle, outbox
        self._arrears, self._origin, self._executor = arrears, origin, executor
        outbox.on_new_epoch.append(self._peer_forgot)

    def restored(self, tx: Tx) -> None:
        self._identity.epoch = new_id()
        self._identity.store(tx)
        tx.run("DELETE FROM outbox")
        open_tasks = f"SELECT seq FROM tasks WHERE {OPEN_SQL} AND (executor != '') = ? ORDER BY seq DESC"
        # Even one that was held here may have been sent since, and must not be released by the endings below.
        culprits.for_each_task(tx, tx.column(open_tasks, True), self._ask_after_restore)
        culprits.for_each_task(tx, tx.column(open_tasks, False), self._interrupt_after_restore)

    def rejoined(self, tx: Tx) -> None:
        """When they removed this node, its peers stopped its tasks and dropped what they had to tell it."""
        for peer in {key[0] for key, count in self._lifecycle.open_counts.items() if count and isinstance(key, tuple)}:
            if peer:
                self._peer_forgot(tx, peer)

    def ask_again(self, tx: Tx, debt: Debt) -> Steps:
        wanted = "(executor = ? AND hold = '') OR (sender = ? AND NOT pulled)"
        return each_open_task(tx, debt, self._ask_or_tell, wanted, debt.subject, debt.subject)

    def _ask_after_restore(self, tx: Tx, seq: int) -> None:
        if not (row := rows.get(tx, seq)).ended:
            row.hold, row.task.reason = Hold.NONE, f"this node was restored, and is asking {row.executor}"
            self._lifecycle.save(tx, row)
            self._inquire(tx, row)

    def _interrupt_after_restore(self, tx: Tx, seq: int) -> None:
        # Pieces of its report may have gone with the outbox, and its origin does not ask once it has the ending.
        self._executor.send_report(tx, row := rows.get(tx, seq))
        self._lifecycle.apply(tx, row, Event.INTERRUPT, "restored", _RESTORED)

    def _peer_forgot(self, tx: Tx, peer: str) -> None:
        # Or it would take an ending, and hand on a report of which it has forgotten a part.
        overtaking = self._outbox.withdraw_updates_past_pieces(tx, peer)
        culprits.for_each_task(tx, sorted(overtaking), lambda tx, seq: self._tell(tx, rows.get(tx, seq)))
        self._arrears.owe_for_all(tx, scopes_at_work(self._lifecycle), Chore.PEER_FORGOT, peer)

    def _ask_or_tell(self, tx: Tx, row: Row) -> None:
        if row.sender:
            self._tell(tx, row)
        elif not self._outbox.holds_assignment(tx, row.seq):
            self._inquire(tx, row)

    def _tell(self, tx: Tx, row: Row) -> None:
        self._executor.send_report(tx, row)
        self._executor.send_update(tx, row)

    def _inquire(self, tx: Tx, row: Row) -> None:
        key, task = self._origin.key(row), row.task
        self._outbox.put_about(tx, row, Envelope(inquiry=Inquiry(key=key, attempt=task.attempt)))
        if task.cancel_requested:
            cancel = CancelRequest(key=key, attempt=task.attempt, cause=task.cancel_cause)
            self._outbox.put_about(tx, row, Envelope(cancel=cancel))
