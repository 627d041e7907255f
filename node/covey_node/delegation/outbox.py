"""Messages for peers: stored with the change that causes them, and sent until they are acknowledged.

What must be on disk before what: a message before it is sent, and the mark that it *may* have been
sent before it first is. Below that mark nothing can be taken back.

The tables go by `Holders.peer`, so what was meant for a removed member is never sent to the next of its name.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller

from google.protobuf.message import DecodeError

from covey.limits import BATCH_BYTES, MIB
from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Delivery, Envelope, Frame
from covey_node.clock import Alarm, Clock
from covey_node.membership.links import Links
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.arrears import PAGE, Debt, Steps
from covey_node.tasks.rows import Row
from covey_node.users.holders import Holders

_WINDOW_BYTES, _WINDOW_MESSAGES = 4 * MIB, 2000
_MOST_IN_DELIVERY = 500
_TIDY_AFTER_S = 1.0
_INSERT = "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?)"


@dataclass(slots=True)
class _Stream:
    """How far the outbox has been sent on one link."""

    link: Link
    seq: int = 0
    epoch_checked: bool = False
    # The last seq of each delivery, and its share of the window.
    in_flight: deque[tuple[int, float]] = field(default_factory=deque)

    @property
    def is_full(self) -> bool:
        return sum(share for _, share in self.in_flight) >= 1


class Outbox:
    def __init__(self, store: Store, links: Links, holders: Holders, clock: Clock) -> None:
        self._store, self._links, self._clock = store, links, clock
        self._key_of, self._is_member = holders.peer, holders.is_member
        self._streams: dict[str, _Stream] = {}
        self._unsent: set[str] = set()
        # Acknowledged messages are deleted with the next commit, which spares them a sync of their own.
        self._acknowledged: dict[str, int] = {}
        self._tidy = Alarm(clock, store.stir)
        # Told that a peer has lost its memory, once all that may have reached it is out of the outbox.
        self.on_new_epoch: list[Callable[[Tx, str], None]] = []
        # See refusing.py.
        self.unsendable: Callable[[str, int, str, int | None, bytes, Tx], None]
        links.on_switched.append(self._switched)
        links.on_frame.append(self._received)

    def put(self, tx: Tx, peer: str, envelope: Envelope, task: int | None = None) -> None:
        """`task` is kept from pruning until the message is acknowledged."""
        tx.defer(_INSERT, self._key_of(peer), task, envelope.WhichOneof("body"), tx.now, envelope.SerializeToString())
        self._unsent.add(peer)

    def put_about(self, tx: Tx, row: Row, envelope: Envelope) -> None:
        """For the task's other side, unless that has been removed."""
        if self._is_member(row.peer_key):
            self.put(tx, row.sender or row.executor, envelope, row.seq)

    def put_update(self, tx: Tx, peer: str, envelope: Envelope, task: int) -> None:
        """Each update holds the whole record, so of those that have not left only the newest needs to."""
        if peer not in self._streams:
            tx.defer("DELETE FROM outbox INDEXED BY outbox_by_task WHERE task = ? AND kind = 'update'", task)
        self.put(tx, peer, envelope, task)

    def withdraw_assignment(self, tx: Tx, peer_key: str, task: int) -> bool:
        """Succeeds only if the task's newest assignment cannot have left this node."""
        sql = """DELETE FROM outbox INDEXED BY outbox_by_task WHERE task = ?1 AND kind = 'assignment'
                 AND seq > ifnull((SELECT seq FROM sent WHERE peer = ?2), 0)"""
        return tx.run(sql, task, peer_key).rowcount > 0

    def drop_assignment(self, tx: Tx, task: int) -> None:
        """Also one that may have arrived: it is not sent again."""
        tx.run("DELETE FROM outbox INDEXED BY outbox_by_task WHERE task = ? AND kind = 'assignment'", task)

    def withdraw_updates(self, tx: Tx, task: int) -> None:
        tx.run("DELETE FROM outbox INDEXED BY outbox_by_task WHERE task = ? AND kind = 'update'", task)

    def withdraw_updates_past_pieces(self, tx: Tx, peer: str) -> set[int]:
        """Those that count pieces of a report which are no longer here to go ahead of them. Returns their tasks."""
        sql = """DELETE FROM outbox AS due WHERE peer = ? AND kind = 'update'
                 AND (SELECT count(*) FROM report_pieces WHERE task = due.task)
                   > (SELECT count(*) FROM outbox INDEXED BY outbox_by_task WHERE task = due.task AND kind = 'piece')
                 RETURNING task"""
        return set(tx.column(sql, self._key_of(peer)))

    def holds_assignment(self, db: Reader, task: int) -> bool:
        return bool(db.one("SELECT 1 FROM outbox WHERE task = ? AND kind = 'assignment'", task))

    def refers_to(self, db: Reader, task: int) -> bool:
        return bool(db.one("SELECT 1 FROM outbox WHERE task = ?", task))

    def depth(self, db: Reader, peer: str) -> int:
        sql = "SELECT count(*) FROM outbox WHERE peer = ? AND seq > ?"
        return int(db.one(sql, self._key_of(peer), self._acknowledged.get(peer, 0))[0])

    def waiting_since(self, db: Reader, peer: str) -> float | None:
        """When the oldest message that the peer has not acknowledged was stored."""
        sql = "SELECT created_at FROM outbox WHERE peer = ? AND seq > ? ORDER BY seq LIMIT 1"
        oldest = db.one(sql, self._key_of(peer), self._acknowledged.get(peer, 0))
        return float(oldest[0]) if oldest else None

    def last_seq(self, db: Reader) -> int:
        return int(db.one("SELECT ifnull(max(seq), 0) FROM outbox")[0])

    def discard(self, tx: Tx, debt: Debt) -> Steps:
        """A removed peer's messages, from the debt's place down.

        An assignment that cannot have left is withdrawn when its task is ended, which tells that it never ran.
        """
        peer, last = debt.subject, debt.place
        page = f"SELECT seq FROM outbox WHERE peer = ? AND seq <= ? ORDER BY seq DESC LIMIT {PAGE}"
        sql = """DELETE FROM outbox WHERE peer = ?1 AND seq BETWEEN ?2 AND ?3
                 AND (kind != 'assignment' OR seq <= ifnull((SELECT seq FROM sent WHERE peer = ?1), 0))"""
        while seqs := tx.column(page, peer, last):
            yield (last := seqs[-1] - 1), methodcaller("run", sql, peer, seqs[-1], seqs[0])

    def flush(self, tx: Tx) -> None:
        """The last step before each commit."""
        if self._acknowledged or self._unsent:
            self._send(tx)

    def _wake(self, peer: str) -> None:
        self._unsent.add(peer)
        self._store.stir()

    def _send(self, tx: Tx) -> None:
        acknowledged, self._acknowledged, unsent, self._unsent = self._acknowledged, {}, self._unsent, set()

        def restore() -> None:
            self._acknowledged = acknowledged | self._acknowledged
            self._unsent |= unsent

        tx.on_rollback(restore)
        for peer, seq in acknowledged.items():
            tx.run(
                """UPDATE tasks SET settled_at = ? WHERE settled_at < ? AND seq IN
                   (SELECT task FROM outbox WHERE peer = ? AND seq <= ? AND kind = 'update')""",
                *(tx.now, tx.now - 2 * _TIDY_AFTER_S, self._key_of(peer), seq),
            )
            tx.run("DELETE FROM outbox WHERE peer = ? AND seq <= ?", self._key_of(peer), seq)
        for peer in unsent:
            if stream := self._streams.get(peer):
                if not stream.epoch_checked:
                    self._check_epoch(tx, peer, stream)
                while not stream.is_full and self._send_next(tx, peer, stream):
                    pass

    def _check_epoch(self, tx: Tx, peer: str, stream: _Stream) -> None:
        stream.epoch_checked, epoch, peer_key = True, stream.link.hello.epoch, self._key_of(peer)
        tx.on_rollback(lambda: setattr(stream, "epoch_checked", False))
        known, sent = tx.one("SELECT epoch, seq FROM sent WHERE peer = ?", peer_key) or (None, 0)
        if known != epoch:
            tx.run("REPLACE INTO sent VALUES (?, ?, ?)", peer_key, epoch, sent)
        if known not in (None, epoch):
            tx.run("DELETE FROM outbox WHERE peer = ? AND seq <= ? AND kind = 'assignment'", peer_key, sent)
            for listener in self.on_new_epoch:
                listener(tx, peer)

    def _send_next(self, tx: Tx, peer: str, stream: _Stream) -> bool:
        """Returns whether there may be more."""
        # An update is keyed by its task, so that it takes the place of an older one.
        sql = """SELECT iif(kind = 'update', -task, seq), seq, envelope FROM outbox
                 WHERE peer = ? AND seq > ? ORDER BY seq LIMIT ?"""
        due: dict[int, tuple[int, bytes]] = {}
        count = size_bytes = 0
        cursor = tx.run(sql, self._key_of(peer), stream.seq, _MOST_IN_DELIVERY)
        for key, seq, stored in cursor:
            due[key] = (seq, stored)
            count, size_bytes = count + 1, size_bytes + len(stored)
            if size_bytes >= BATCH_BYTES:
                break
        cursor.close()
        if not due:
            return False
        frame = Frame(delivery=Delivery(after=stream.seq))
        add = frame.delivery.envelopes.add
        for seq, stored in sorted(due.values()):
            try:
                add(seq=seq).MergeFromString(stored)
            except DecodeError:
                tx.after_commit(partial(self._store.post, partial(self._take_out, seq)))
                return False
        stream.seq = seq
        stream.in_flight.append((stream.seq, max(size_bytes / _WINDOW_BYTES, count / _WINDOW_MESSAGES)))
        tx.run("UPDATE sent SET seq = max(seq, ?2) WHERE peer = ?1", self._key_of(peer), stream.seq)

        def restore() -> None:
            stream.seq = frame.delivery.after
            stream.in_flight.pop()

        tx.on_rollback(restore)
        tx.after_commit(lambda: stream.link.send(frame))
        return size_bytes >= BATCH_BYTES or count == _MOST_IN_DELIVERY

    def _take_out(self, seq: int, tx: Tx) -> None:
        """A message that cannot be read, so that those behind it can go."""
        for key, *message in tx.all("DELETE FROM outbox WHERE seq = ? RETURNING peer, kind, task, envelope", seq):
            peer = key.partition(".")[0]
            culprits.as_step(tx, partial(self.unsendable, peer, seq, *message))
            self._unsent.add(peer)

    def _switched(self, peer: str) -> None:
        self._streams.pop(peer, None)
        if link := self._links.get(peer):
            self._streams[peer] = _Stream(link)
            self._wake(peer)

    def _received(self, link: Link, frame: Frame) -> None:
        if not (frame.acknowledged and (stream := self._streams.get(link.peer))):
            return
        was_full, seq = stream.is_full, 0
        # Only what was sent on this link counts, whatever number the peer names.
        while stream.in_flight and stream.in_flight[0][0] <= frame.acknowledged:
            seq, _ = stream.in_flight.popleft()
        if seq:
            self._acknowledged[link.peer] = seq
            self._tidy.set(self._clock.now() + _TIDY_AFTER_S)
        if was_full:
            self._wake(link.peer)
