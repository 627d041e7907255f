"""At the origin: stops an attempt that its user has abandoned, and keeps what its executor says of it for reading."""

from functools import partial

from covey.v1.mesh_pb2 import CancelRequest, Envelope, Inquiry, ReportPiece, TaskKey
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, CancelCause
from covey_node.delegation.outbox import Outbox
from covey_node.store import culprits
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import attempts, reports, rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.rows import Row
from covey_node.users.callers import acting_user
from covey_node.users.holders import Holders

CODE = "abandoned"


class Abandoned:
    def __init__(self, changes: Changes, outbox: Outbox, holders: Holders) -> None:
        self._changes, self._outbox, self._holders = changes, outbox, holders
        outbox.on_new_epoch.append(self._ask_again)

    def add(self, tx: Tx, row: Row) -> None:
        """Its current attempt. If the assignment has not arrived, it now never does."""
        self._outbox.drop_assignment(tx, row.seq)
        tx.run("REPLACE INTO abandoned VALUES (?, ?, ?)", row.seq, row.task.attempt, row.executor)
        self._ask(row.executor, row.task.attempt, tx, row.seq)

    def may_run_on(self, db: Reader, row: Row, peer: str) -> bool:
        return bool(db.one("SELECT 1 FROM abandoned WHERE task = ? AND peer = ?", row.seq, peer))

    def updated(self, tx: Tx, peer: str, key: TaskKey, run: Task) -> None:
        if run.state in ENDINGS and (row := self._settle(tx, peer, key, run.attempt)):
            attempts.add_late_result(tx, row, run)
            self._changes.touch(tx, row.scope)

    def rejected(self, tx: Tx, peer: str, key: TaskKey, attempt: int) -> None:
        self._settle(tx, peer, key, attempt)

    def piece(self, tx: Tx, peer: str, piece: ReportPiece) -> None:
        report_of = piece.report_of or piece.attempt
        if report_of <= piece.attempt and (row := self._find(tx, peer, piece.key, piece.attempt)):
            reports.store_piece(tx, row, report_of, piece.offset, piece.text, replace=False)

    def restored(self, tx: Tx) -> None:
        for peer in tx.column("SELECT DISTINCT peer FROM abandoned"):
            self._ask_again(tx, peer)

    def forget(self, tx: Tx, peer: str) -> None:
        tx.run("DELETE FROM abandoned WHERE peer = ?", peer)

    def _ask_again(self, tx: Tx, peer: str) -> None:
        for seq, attempt in tx.all("SELECT task, attempt FROM abandoned WHERE peer = ?", peer):
            culprits.as_step(tx, partial(self._ask, peer, attempt, seq=seq))

    def _ask(self, peer: str, attempt: int, tx: Tx, seq: int) -> None:
        row, holders = rows.get(tx, seq), self._holders
        user, user_id = acting_user(row.scope, holders.node), holders.id_of(row.scope)
        key = TaskKey(task_id=row.task.task_id, acting_user=user, acting_user_id=user_id)
        self._outbox.put(
            tx, peer, Envelope(cancel=CancelRequest(key=key, attempt=attempt, cause=CancelCause.ASKED)), seq
        )
        # The cancel of an attempt that has ended gets no answer.
        self._outbox.put(tx, peer, Envelope(inquiry=Inquiry(key=key, attempt=attempt)), seq)

    def _find(self, db: Reader, peer: str, key: TaskKey, attempt: int) -> Row | None:
        row = rows.find(db, self._holders.scope_of(key.acting_user, key.acting_user_id), key.task_id)
        sql = "SELECT 1 FROM abandoned WHERE task = ? AND attempt = ? AND peer = ?"
        return row if row and db.one(sql, row.seq, attempt, peer) else None

    def _settle(self, tx: Tx, peer: str, key: TaskKey, attempt: int) -> Row | None:
        if row := self._find(tx, peer, key, attempt):
            tx.run("DELETE FROM abandoned WHERE task = ? AND attempt = ?", row.seq, attempt)
        return row
