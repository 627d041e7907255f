"""The tasks that wait at this origin for a worker, in one line for each user and what they ask for."""

import sys
from bisect import bisect_left, insort
from functools import partial
from typing import NamedTuple

from covey.v1.mesh_pb2 import Assignment
from covey_node.delegation.grants import handed_over_by
from covey_node.store.transaction import Tx
from covey_node.tasks import stand_ins
from covey_node.tasks.kinds import SIDE_KINDS
from covey_node.tasks.rows import Hold, Row


class Ask(NamedTuple):
    """All that decides which workers may take a task."""

    scope: str
    # A name or a role, perhaps with `@NODE`.
    word: str
    labels: tuple[tuple[str, str], ...]
    via_peer: bool
    # It belongs to work that is under way here, which could not end if it had to wait for this node to drain.
    is_own_work: bool
    # A node of the first release could not run it.
    needs_grants: bool
    # It is to go on in a session that its user has with a worker of that name, if there is one.
    continues: bool
    # The home that has handed it over, and may close at any time. It gets the task only if no other node could.
    spared: str

    @classmethod
    def of(cls, scope: str, assignment: Assignment, *, via_peer: bool) -> "Ask":
        wish, is_side = assignment.wish, assignment.kind in SIDE_KINDS
        labels, is_own_work = tuple(sorted(wish.labels.items())), is_side or bool(assignment.ancestors)
        needs_grants = is_side or bool(assignment.base.needs or assignment.timeout_s)
        traits = (bool(via_peer), is_own_work, needs_grants, wish.continues)
        return cls(sys.intern(scope), wish.worker, labels, *traits, handed_over_by(assignment.grant))


# The negated priority, and the task's seq. So one that comes back has its old place.
Ticket = tuple[int, int]


class Lines:
    """They mirror the store. They are read from it once, and a rollback takes each change of theirs back."""

    def __init__(self) -> None:
        self.by_scope: dict[str, dict[Ask, list[Ticket]]] = {}
        self._entries: dict[int, tuple[Ask, Ticket]] = {}
        self._asks: dict[Ask, Ask] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def load(self, tx: Tx) -> None:
        for held in (self.by_scope, self._entries, self._asks):
            held.clear()
        sql = """SELECT seq, scope, via_peer, assignment FROM tasks CROSS JOIN assignments ON task = seq
                 WHERE state = 'queued' AND hold = ?"""
        for seq, scope, via_peer, stored in tx.execute(sql, (str(Hold.WORKER),)):
            if assignment := stand_ins.assignment_in(stored):
                self._put(Ask.of(scope, assignment, via_peer=via_peer), (-assignment.priority, seq))

    def add(self, tx: Tx, row: Row) -> None:
        self.remove(tx, row.seq)
        assignment = row.assignment(tx)
        self._put(Ask.of(row.scope, assignment, via_peer=row.via_peer), (-assignment.priority, row.seq))
        tx.on_rollback(partial(self._take, row.seq))

    def remove(self, tx: Tx, seq: int) -> bool:
        if entry := self._take(seq):
            tx.on_rollback(partial(self._put, *entry))
        return bool(entry)

    def ask_of(self, seq: int) -> Ask | None:
        return self._entries[seq][0] if seq in self._entries else None

    def has_any(self, scope: str, word: str) -> bool:
        return any(ask.continues and ask.word == word for ask in self.by_scope.get(scope, ()))

    def position(self, seq: int) -> int:
        """From 1, among its user's tasks that name the same workers. Those of other users are not theirs to count."""
        own, ticket = self._entries[seq]
        alike = (line for ask, line in self.by_scope[own.scope].items() if ask[:3] == own[:3])
        return 1 + sum(bisect_left(line, ticket) for line in alike)

    def _put(self, ask: Ask, ticket: Ticket) -> None:
        ask = self._asks.setdefault(ask, ask)
        self._entries[ticket[1]] = (ask, ticket)
        insort(self.by_scope.setdefault(ask.scope, {}).setdefault(ask, []), ticket)

    def _take(self, seq: int) -> tuple[Ask, Ticket] | None:
        if entry := self._entries.pop(seq, None):
            ask, ticket = entry
            line = (lines := self.by_scope[ask.scope])[ask]
            del line[bisect_left(line, ticket)]
            if not line:
                del lines[ask], self._asks[ask]
            if not lines:
                del self.by_scope[ask.scope]
        return entry
