"""A task that was placed late and cannot start goes back to wait at its origin, in the same attempt.

Its executor forgets it in the transaction that stores the word of that, so it can never start there. The word is
applied once. An origin that was restored may hear it again, and then has no provisional task.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial

from covey.v1.mesh_pb2 import Assignment, Envelope, HandBack, TaskKey
from covey.words import State
from covey_node.delegation.executor import FOR_NOBODY, Executor
from covey_node.delegation.origin import Origin
from covey_node.delegation.outbox import Outbox
from covey_node.membership.links import Links
from covey_node.placing.offering import Offering
from covey_node.placing.room import Room
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import inbox, provisional, rows
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.readiness import Readiness
from covey_node.tasks.rows import Row
from covey_node.tasks.stopping import Stopping
from covey_node.workers.catalog import Catalog
from covey_node.workers.dispatcher import Dispatcher
from covey_node.workers.setbacks import Setbacks

_CONFIRMING_S = 10
_TIED = """SELECT 1 FROM dependencies WHERE needs = ?1 UNION ALL SELECT 1 FROM waits WHERE task = ?1
           UNION ALL SELECT 1 FROM tasks WHERE parent = ?1"""
_PROVISIONAL_AT = "SELECT task FROM provisional CROSS JOIN tasks ON seq = task WHERE executor = ?"


class HandingBack:
    """The executor's side."""

    def __init__(
        self,
        links: Links,
        lifecycle: Lifecycle,
        catalog: Catalog,
        dispatcher: Dispatcher,
        setbacks: Setbacks,
        room: Room,
        offering: Offering,
        executor: Executor,
        outbox: Outbox,
        taking_back: "TakingBack",
        forget: Callable[[Tx, Row], None],
    ) -> None:
        self._links, self._lifecycle, self._catalog, self._dispatcher = links, lifecycle, catalog, dispatcher
        self._room, self._offering, self._executor, self._outbox = room, offering, executor, outbox
        self._setbacks, self._taking_back, self._forget = setbacks, taking_back, forget

    def recover(self, tx: Tx) -> None:
        culprits.for_each_task(
            tx, tx.column(_PROVISIONAL_AT, ""), lambda tx, seq: self._room.moved(tx, rows.get(tx, seq))
        )

    def admit(self, tx: Tx, peer: str, sent: Assignment) -> bool:
        """Hands back an assignment that was placed late and finds no room."""
        key = TaskKey(task_id=sent.task_id, acting_user=sent.acting_user, acting_user_id=sent.acting_user_id)
        self._offering.use(peer, sent.worker)
        self._offering.release(_named(peer, sent))
        known = self._executor.find(tx, peer, key)
        if known and not (known.ended and known.task.attempt < sent.attempt and _has_left_nothing(tx, known)):
            return True  # A repeat, or more of what this node has begun.
        if self._catalog.draining or not self._room.has_room(sent.worker):
            self._outbox.put(tx, peer, Envelope(hand_back=HandBack(key=key, attempt=sent.attempt)))
            return False
        if known:
            self._drop(tx, known)
        return True

    def awaits_confirming(self, peer: str, sent: Assignment) -> None:
        self._offering.keep(_named(peer, sent), Counter([sent.worker]), _CONFIRMING_S)

    def sweep(self, tx: Tx) -> None:
        """Before and after turns are started."""
        if not self._room.arrived:
            return
        is_shut = self._room.is_shut()
        for seq in list(self._room.arrived):
            culprits.for_task(tx, seq, partial(self._hand_back_if_stuck, seq, is_shut))

    def _hand_back_if_stuck(self, seq: int, is_shut: bool, tx: Tx) -> None:
        if seq not in self._room.arrived:
            return
        if not self._is_stuck(row := rows.get(tx, seq), is_shut, tx):
            # It waits for a model of its own choice. Its worker goes on, and would only be offered to it again.
            if self._setbacks.holds(seq):
                self._room.left(tx, row)
        elif not _has_left_nothing(tx, row):
            self._room.left(tx, row)
        elif row.sender:
            word = Envelope(hand_back=HandBack(key=self._executor.key(row), attempt=row.task.attempt))
            self._outbox.put_about(tx, row, word)
            self._drop(tx, row)
        else:
            self._taking_back.take_back(tx, row)

    def _is_stuck(self, row: Row, is_shut: bool, db: Reader) -> bool:
        name, catalog = row.task.worker, self._catalog
        if is_shut or name in catalog.paused or name not in catalog.worker_settings():
            return True
        if catalog.draining and (row.sender or not (row.task.parent_id or row.assignment(db).kind)):
            return True
        if row.sender and self._dispatcher.is_kept_back(row):
            # Its base is on its way, unless its origin is gone, and it would then keep a slot from all others.
            return not self._links.get(row.sender)
        return not self._room.could_start(name)

    def _drop(self, tx: Tx, row: Row) -> None:
        self._lifecycle.vacate(tx, row)
        self._outbox.withdraw_updates(tx, row.seq)
        self._forget(tx, row)


class TakingBack:
    """The origin's side."""

    def __init__(
        self,
        store: Store,
        links: Links,
        lifecycle: Lifecycle,
        readiness: Readiness,
        stopping: Stopping,
        origin: Origin,
        outbox: Outbox,
    ) -> None:
        self._store, self._links, self._lifecycle, self._readiness = store, links, lifecycle, readiness
        self._stopping, self._origin, self._outbox = stopping, origin, outbox
        links.on_switched.append(self._switched)

    def restored(self, tx: Tx) -> None:
        """Each may have been handed back since the copy was made, and have run elsewhere."""
        tx.run("DELETE FROM provisional")

    def recover(self, tx: Tx) -> None:
        for peer in self._links.peers():
            self._take_unsent(peer, tx)

    def receive(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        row = self._origin.row_of(tx, peer, envelope.hand_back.key)
        if not row or row.ended or row.task.attempt != envelope.hand_back.attempt:
            return
        self._outbox.drop_assignment(tx, row.seq)
        if row.task.cancel_cause:
            self._stopping.end_stopped(tx, row, row.task.cancel_cause)
        elif provisional.has(tx, row):
            self.take_back(tx, row)
        else:
            why = f"{peer} has handed it back, but this node was restored, and may have sent it elsewhere since"
            self._lifecycle.apply(tx, row, Event.INTERRUPT, "restored", why)

    def take_back(self, tx: Tx, row: Row) -> None:
        task = row.task
        task.turns, task.started_at, task.report, task.report_chars = 0, 0, "", 0
        task.notices[:] = [notice for notice in task.notices if not notice.startswith(FOR_NOBODY)]
        # Its origin's word on how it is judged goes with the place.
        task.ClearField("verification")
        task.verification.label, row.assignment(tx).origin_profile = "unchecked", ""
        if task.state == State.RUNNING:
            self._lifecycle.apply(tx, row, Event.PUT_BACK)
        self._readiness.take_back(tx, row)

    def _switched(self, peer: str) -> None:
        if not self._links.get(peer):
            self._store.post(partial(self._take_unsent, peer))

    def _take_unsent(self, peer: str, tx: Tx) -> None:
        def take(tx: Tx, seq: int) -> None:
            if self._outbox.withdraw_assignment(tx, (row := rows.get(tx, seq)).peer_key, seq):
                self.take_back(tx, row)

        culprits.for_each_task(tx, tx.column(_PROVISIONAL_AT, peer), take)


def _named(peer: str, sent: Assignment) -> tuple[str, ...]:
    return peer, sent.acting_user, sent.task_id


def _has_left_nothing(db: Reader, row: Row) -> bool:
    """Nothing here would miss it. At its origin it is not forgotten, so others may well depend on it."""
    task = row.task
    if task.turns or task.children or task.report_chars > len(task.report) or task.state == State.INTERRUPTED:
        return False
    return not (inbox.has_endings(db, row) or (row.sender and db.one(_TIED, row.seq)))
