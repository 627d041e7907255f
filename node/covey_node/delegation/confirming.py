"""Keeps an assignment that rests on a grant until the grant's issuers have been asked.

Until then it is no task, so it takes neither an id nor a place in a queue of the user whom it names. It is
acknowledged like any other, and so blocks nothing behind it.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from covey.errors import CoveyError, NotFound, QueueFull, Unavailable
from covey.v1.mesh_pb2 import Assignment, CancelRequest, Delay, Envelope, Inquiry, Rejection, TaskKey
from covey_node.clock import Clock
from covey_node.delegation.executor import Executor
from covey_node.delegation.outbox import Outbox
from covey_node.delegation.receiving import Receiver
from covey_node.delegation.vouching import Standing, Vouching
from covey_node.membership.links import Links
from covey_node.store import aside
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.jobs import Jobs

MAX_UNCONFIRMED = 10_000
_PAGE = 64
_ASK_AGAIN_S = 30


@dataclass(slots=True)
class _Line:
    """What one peer has sent for one user, which is taken in order."""

    peer: str
    scope: str
    # Those up to this seq have been looked at.
    place: int = 0
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    # By seq: what its origin was last told that it waits for.
    told: dict[int, str] = field(default_factory=dict)

    def look_again(self) -> None:
        self.place = 0
        self.stirred.set()


class Confirming:
    # For an assignment that was placed late: whether it is to be taken, and that it is kept here. See placing/.
    admit: Callable[[Tx, str, Assignment], bool]
    kept: Callable[[str, Assignment], None]

    def __init__(
        self,
        store: Store,
        clock: Clock,
        links: Links,
        outbox: Outbox,
        receiver: Receiver,
        vouching: Vouching,
        executor: Executor,
    ) -> None:
        self._store, self._clock, self._links, self._outbox = store, clock, links, outbox
        self._receiver, self._vouching, self._executor = receiver, vouching, executor
        self._lines: dict[tuple[str, str], _Line] = {}
        self.jobs = Jobs()
        links.on_switched.append(lambda _: self.look_again())
        receiver.handlers.update(assignment=self._assigned, cancel=self._cancel, inquiry=self._inquiry)

    def look_again(self) -> None:
        for line in self._lines.values():
            line.look_again()

    def recover(self, tx: Tx) -> None:
        for peer, scope, seq in tx.all("SELECT peer, scope, min(seq) FROM unconfirmed GROUP BY 1, 2"):
            tx.after_commit(partial(self._stir, peer, scope, seq))

    def restored(self, tx: Tx) -> None:
        """Each may have run since the copy was made. Its origin asks, and is told that it is lost."""
        tx.run("DELETE FROM unconfirmed")

    def forget(self, tx: Tx, peer: str) -> None:
        tx.run("DELETE FROM unconfirmed WHERE peer = ?", peer)

    def _assigned(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        if not isinstance(standing := self._take_on(peer, sent := envelope.assignment, None, tx), Standing):
            return
        if sent.HasField("wish"):
            self.kept(peer, sent)
        if tx.one("SELECT count(*) FROM unconfirmed WHERE peer = ?", peer)[0] >= MAX_UNCONFIRMED:
            raise QueueFull(f"{MAX_UNCONFIRMED:,} tasks of {peer} wait here for a grant", limit="max_unconfirmed")
        sql = """INSERT INTO unconfirmed VALUES (NULL, ?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET attempt = ?4, envelope = ?5 WHERE attempt <= ?4 RETURNING seq"""
        for seq in tx.column(sql, peer, standing.scope, sent.task_id, sent.attempt or 1, envelope.SerializeToString()):
            tx.after_commit(partial(self._stir, peer, standing.scope, seq))

    def _take_on(self, peer: str, sent: Assignment, objection: str | None, tx: Tx) -> object:
        if sent.HasField("wish") and not self.admit(tx, peer, sent):
            return None
        return self._executor.take(tx, peer, sent, objection=objection)

    def _cancel(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        request = envelope.cancel
        if not (found := self._find(tx, peer, request)):
            self._executor.cancel(tx, peer, request)
            return
        tx.run("DELETE FROM unconfirmed WHERE seq = ?", found[0])
        refusal = CoveyError("it was cancelled before it was taken on").to_refusal()
        self._outbox.put(tx, peer, Envelope(rejection=Rejection(key=request.key, attempt=found[1], refusal=refusal)))
        # What an earlier attempt has left running.
        with contextlib.suppress(NotFound):
            self._executor.cancel(tx, peer, CancelRequest(key=request.key, cause=request.cause))
        tx.after_commit(self.look_again)

    def _inquiry(self, tx: Tx, peer: str, envelope: Envelope) -> None:
        if not self._find(tx, peer, envelope.inquiry):
            self._executor.inquire(tx, peer, envelope.inquiry)

    def _find(self, db: Reader, peer: str, named: CancelRequest | Inquiry) -> tuple[int, int] | None:
        scope = self._vouching.holders.scope_of(named.key.acting_user, named.key.acting_user_id)
        sql = "SELECT seq, attempt FROM unconfirmed WHERE peer = ? AND scope = ? AND task_id = ? AND ? IN (0, attempt)"
        found: tuple[int, int] | None = db.one(sql, peer, scope, named.key.task_id, named.attempt)
        return found

    def _stir(self, peer: str, scope: str, seq: int) -> None:
        if line := self._lines.get((peer, scope)):
            line.place = min(line.place, seq - 1)
            line.stirred.set()
        else:
            line = self._lines[peer, scope] = _Line(peer, scope)
            self.jobs.start(seq, self._work(line))

    async def _work(self, line: _Line) -> None:
        db, of_line = self._store.reader, "FROM unconfirmed WHERE peer = ? AND scope = ?"
        try:
            while db.one(f"SELECT 1 {of_line}", line.peer, line.scope):
                line.stirred.clear()
                sql = f"SELECT seq {of_line} AND seq > ? ORDER BY seq LIMIT {_PAGE}"
                if seqs := db.column(sql, line.peer, line.scope, line.place):
                    line.place = seqs[-1]
                    await self._confirm(line, seqs)
                else:
                    await line.stirred.wait()
        finally:
            del self._lines[line.peer, line.scope]

    async def _confirm(self, line: _Line, seqs: list[int]) -> None:
        """The children of one task have the same hops, and are confirmed by one question."""
        answers: dict[Standing, str | Unavailable] = {}
        steps: list[Callable[[Tx], None]] = []
        for seq in seqs:
            if not (envelope := self._read(line, seq)):
                continue
            standing = self._vouching.decide(line.peer, envelope.assignment)
            if standing not in answers:
                try:
                    answers[standing] = await self._vouching.confirm(line.peer, standing)
                except Unavailable as error:
                    answers[standing] = error
                    # One that is linked and did not answer may do so without a new link.
                    if self._links.get(error.details["node"]):
                        self._clock.call_later(_ASK_AGAIN_S, line.look_again)
            if isinstance(answer := answers[standing], str):
                steps.append(partial(self._take, line, seq, envelope, answer))
            elif line.told.get(seq) != answer.message:
                line.told[seq] = answer.message
                steps.append(partial(self._tell_delay, line.peer, envelope.assignment, answer.message))
        await asyncio.gather(*map(self._store.write_until_stored, steps))

    def _read(self, line: _Line, seq: int) -> Envelope | None:
        db = self._store.reader
        for task_id, stored in db.all("SELECT task_id, envelope FROM unconfirmed WHERE seq = ?", seq):
            if envelope := aside.parsed(db, Envelope, stored, f"assignment {task_id} from {line.peer}"):
                return envelope
            self._store.post(lambda tx: tx.run("DELETE FROM unconfirmed WHERE seq = ?", seq))
        return None

    def _take(self, line: _Line, seq: int, envelope: Envelope, objection: str, tx: Tx) -> None:
        sent = envelope.assignment
        ahead = "SELECT 1 FROM unconfirmed WHERE peer = ? AND scope = ? AND task_id = ? AND seq < ?"
        # A follow-up stays behind the task whose session it needs.
        if sent.follows and tx.one(ahead, line.peer, line.scope, sent.follows, seq):
            return
        if tx.run("DELETE FROM unconfirmed WHERE seq = ? AND attempt = ?", seq, sent.attempt or 1).rowcount:
            self._receiver.apply_or_refuse(tx, line.peer, envelope, partial(self._take_on, line.peer, sent, objection))

    def _tell_delay(self, peer: str, sent: Assignment, why: str, tx: Tx) -> None:
        if not self._vouching.versions.knows_no_grants(peer):
            key = TaskKey(task_id=sent.task_id, acting_user=sent.acting_user, acting_user_id=sent.acting_user_id)
            self._outbox.put(tx, peer, Envelope(delay=Delay(key=key, attempt=sent.attempt, reason=f"it waits: {why}")))
