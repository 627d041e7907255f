"""Ends the open tasks of a user or a peer that has been removed from the mesh."""

from functools import partial

from covey.words import CancelCause, State
from covey_node.delegation.outbox import Outbox
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.arrears import Arrears, Chore, Debt, Steps, each_open_task, next_seq
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping


def scopes_at_work(lifecycle: Lifecycle) -> list[str]:
    return [key for key, count in lifecycle.open_counts.items() if count and isinstance(key, str)]


class Removing:
    def __init__(self, lifecycle: Lifecycle, arrears: Arrears, stopping: Stopping, outbox: Outbox) -> None:
        self._lifecycle, self._arrears, self._stopping, self._outbox = lifecycle, arrears, stopping, outbox

    def user_removed(self, tx: Tx, user: str) -> None:
        self._arrears.owe(tx, user, Chore.USER_REMOVED, "", next_seq(tx))

    def peer_removed(self, tx: Tx, peer: str, peer_key: str) -> None:
        self._arrears.owe_for_all(tx, scopes_at_work(self._lifecycle), Chore.PEER_REMOVED, peer)
        self._arrears.owe(tx, f"@{peer}", Chore.DISCARD_MESSAGES, peer_key, self._outbox.last_seq(tx))
        # What an ended task shows of the descendants that outlived it there.
        where = "INDEXED BY tasks_delegating_elsewhere WHERE has_children AND executor != '' AND executor = ?"
        for row in rows.select(
            tx, f"{where} AND (has_attention OR seq IN (SELECT task FROM outlived)) AND NOT {rows.OPEN_SQL}", peer
        ):
            row.task.ClearField("attention")
            row.task.open_descendants = False
            self._lifecycle.save(tx, row, moved=True)

    def stop_users_tasks(self, tx: Tx, debt: Debt) -> Steps:
        return each_open_task(tx, debt, partial(self._stopping.stop, cause=CancelCause.REMOVED), "1")

    def end_peers_tasks(self, tx: Tx, debt: Debt) -> Steps:
        return each_open_task(tx, debt, self._end, "? IN (executor, sender)", debt.subject)

    def _end(self, tx: Tx, row: Row) -> None:
        if not (peer := row.executor):
            self._stopping.stop(tx, row, CancelCause.REMOVED)
        elif row.task.state == State.QUEUED and (
            row.hold or self._outbox.withdraw_assignment(tx, row.peer_key, row.seq)
        ):
            self._lifecycle.apply(tx, row, Event.SKIP, "peer_removed", f"{peer} was removed before it was sent")
        else:
            row.task.open_descendants = False
            reason = f"{peer} was removed from the mesh, and may have acted on it"
            self._lifecycle.apply(tx, row, Event.INTERRUPT, "peer_removed", reason)
