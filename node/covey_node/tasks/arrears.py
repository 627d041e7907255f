"""What a change owes to other tasks, of which there may be any number: their release, their failure, their stop.

The debt is stored with the change, and paid at the end of the same transaction for as long as one `Stint` lasts. The
rest goes into the next commits, a restart included, and users take turns. Until then nothing may run that must not:
a release looks at every dependency afresh, no turn starts for a user who owes a stop, and a write that would overtake
a debt raises `NotYet`.
"""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple, TypeVar

from covey.errors import Unavailable
from covey.words import OPEN_STATES
from covey_node.clock import Clock, Stint
from covey_node.store import aside, culprits
from covey_node.store.database import Store
from covey_node.store.rests import Rests
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.rows import Row

T = TypeVar("T")

PAGE = 100


class Chore(StrEnum):
    """app/lifecycle.py says who does each."""

    DEPENDENTS = "dependents"
    SLOTS = "slots"
    WAITERS = "waiters"
    FOLLOWED = "followed"
    MADE_GOOD = "made_good"
    ORPHANS = "orphans"
    PLAN_ACCEPTED = "plan_accepted"
    RETRY_CHOSEN = "retry_chosen"
    REVIVE = "revive"
    PEER_FORGOT = "peer_forgot"
    DISCARD_MESSAGES = "discard_messages"
    PAUSE_CHANGED = "pause_changed"
    STOP_CHILDREN = "stop_children"
    STOP_DROPPED = "stop_dropped"
    STOP_PLAN = "stop_plan"
    USER_REMOVED = "user_removed"
    PEER_REMOVED = "peer_removed"
    GRANTS_REVOKED = "grants_revoked"


# These stop tasks, so they go ahead of all that could start one.
_HALTING = frozenset({Chore.STOP_CHILDREN, Chore.STOP_DROPPED, Chore.STOP_PLAN, Chore.USER_REMOVED, Chore.PEER_REMOVED})


class Debt(NamedTuple):
    scope: str
    subject: Any
    place: int


Step = Callable[[Tx], object]
# Each step that is left, with the debt's place once that step is done. It keeps no row from one step to the next.
Steps = Iterator[tuple[int, Step]]


class NotYet(Unavailable):
    """The write can be made once its user's arrears have moved on."""


class Arrears:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self.chores: dict[str, Callable[[Tx, Debt], Steps]] = {}
        # After a rollback these two may name a user in vain, until the next commit.
        self._owing = OrderedDict.fromkeys(store.reader.column("SELECT DISTINCT scope FROM arrears"))
        self.halted = set[str](store.reader.column("SELECT scope FROM arrears WHERE halts"))
        (self.last_seq,) = store.reader.one("SELECT ifnull(max(seq), 0) FROM arrears")
        self._cause = 0
        self._news = defaultdict[str, asyncio.Event](asyncio.Event)
        self._stopped = False
        # The users who have just had a long commit.
        self._rests = Rests(store, lambda _: self._go_on())

    def owe(self, tx: Tx, scope: str, chore: Chore, subject: int | str, place: int = 0) -> None:
        """One that is owed already starts again from `place`."""
        self.last_seq += 1
        debt = (self.last_seq, self._cause or self.last_seq, scope, chore in _HALTING, chore.value, subject, place)
        tx.defer("REPLACE INTO arrears VALUES (?, ?, ?, ?, ?, ?, ?)", *debt)
        if chore in _HALTING:
            self.halted.add(scope)
        if scope not in self._owing:
            self._owing[scope] = None
            self._owing.move_to_end(scope, last=False)

    def owe_in_parts(self, tx: Tx, scope: str, chore: Chore, parts: Iterable[str]) -> None:
        """For a long subject, which each stint would read whole. All parts go ahead of what follows from any."""
        outer, self._cause = self._cause, self._cause or self.last_seq + 1
        try:
            for part in parts:
                self.owe(tx, scope, chore, part)
        finally:
            self._cause = outer

    def owe_for_all(self, tx: Tx, scopes: Iterable[str], chore: Chore, subject: str) -> None:
        """For a chore that runs through `each_open_task`."""
        place = next_seq(tx)
        for scope in scopes:
            self.owe(tx, scope, chore, subject, place)

    def owes(self, scope: str) -> bool:
        return scope in self._owing

    def count_owed(self, db: Reader, scope: str, chore: Chore, prefix: str) -> int:
        """The debts whose subject is `prefix` and then digits."""
        sql = "SELECT count(*) FROM arrears WHERE scope = ? AND chore = ? AND subject > ?3 AND subject < ?3 || 'a'"
        return int(db.one(sql, scope, chore.value, prefix)[0]) if self.owes(scope) else 0

    def require_paid(self, db: Reader, row: Row) -> None:
        """For a retry, which must not save a task that the last attempt's ending has doomed, nor be stopped by it."""
        sql = "SELECT 1 FROM arrears WHERE scope = ? AND chore = ? AND subject = ?"
        if row.scope in self.halted or db.one(sql, row.scope, Chore.DEPENDENTS.value, row.seq):
            raise NotYet(f"the ending of {row.task.task_id} has not reached all other tasks")

    def require_no_retries(self, db: Reader, scope: str) -> None:
        """For a change to a whole plan, which a retry that is still under way would undo, or a stop would."""
        sql = "SELECT 1 FROM arrears WHERE scope = ? AND chore IN (?, ?)"
        if scope in self.halted or db.one(sql, scope, Chore.RETRY_CHOSEN.value, Chore.REVIVE.value):
            raise NotYet("an earlier retry or stop has not reached all of its tasks")

    async def paid(self, scope: str, last_seq: int) -> None:
        """Returns once the committed debts up to `last_seq` are paid, with all that followed from them."""
        sql = "SELECT 1 FROM arrears WHERE scope = ? AND halts IN (0, 1) AND cause <= ?"
        while not self._stopped and self._store.reader.one(sql, scope, last_seq):
            await self._news[scope].wait()

    async def patiently(self, scope: str, write: Callable[[], Awaitable[T]]) -> T:
        """Makes a write again for as long as it raises `NotYet`."""
        while True:
            news = self._news[scope]
            try:
                return await write()
            except NotYet:
                if self._stopped:
                    raise
                await news.wait()

    async def written(self, scope: str, work: Callable[[Tx], Row]) -> Row:
        """A user's write to one task."""
        try:
            return await rows.written(self._store, work)
        except NotYet:
            return await self.patiently(scope, partial(rows.written, self._store, work))

    def announce(self, scope: str) -> None:
        if news := self._news.pop(scope, None):
            news.set()

    async def stop(self) -> None:
        """The next start pays the rest."""
        self._stopped = True
        for scope in list(self._news):
            self.announce(scope)

    def pay(self, tx: Tx) -> None:
        """Before each commit, ahead of the start of turns."""
        if not self._owing:
            return
        stint = Stint(self._clock)
        while not stint.is_over and (scope := self._next_to_pay()) is not None:
            self._owing.move_to_end(scope)
            tx.after_commit(partial(self.announce, scope))
            try:
                culprits.insist(tx, partial(self._pay_for, scope, stint))
            except Exception as error:
                if culprits.must_pass(tx, error):
                    raise
                # It is tried again with the user's next debt, and at the next start.
                aside.keep(aside.failed_step(self._pay_for, error), tx)
                self._owing.pop(scope, None)
            if scope in self._owing:
                tx.after_commit(partial(self._rests.take, scope, scope))

    def committed(self, tx: Tx) -> None:
        self._go_on()

    def _go_on(self) -> None:
        if self._owing and not self._stopped and self._next_to_pay() is not None:
            self._store.stir()

    def _next_to_pay(self) -> str | None:
        return next((scope for scope in self._owing if scope not in self._rests.resting), None)

    def _restore(self, scope: str, was_halted: bool) -> None:
        self._owing.setdefault(scope)
        if was_halted:
            self.halted.add(scope)

    def _pay_for(self, scope: str, stint: Stint, tx: Tx) -> None:
        sql = """SELECT seq, cause, halts, chore, subject, place FROM arrears WHERE scope = ?
                 ORDER BY halts DESC, cause, seq LIMIT 1"""
        tx.on_rollback(partial(self._restore, scope, scope in self.halted))
        while first := tx.one(sql, scope):
            seq, cause, halts, chore, subject, place = first
            if not halts:
                self.halted.discard(scope)
            if stint.is_over:
                return
            self._cause = cause
            try:
                reached = self._work_on(tx, chore, Debt(scope, subject, place), stint)
            finally:
                self._cause = 0
            if reached is None:
                tx.run("DELETE FROM arrears WHERE seq = ?", seq)
            else:
                tx.run("UPDATE arrears SET place = ? WHERE seq = ?", reached, seq)
        self.halted.discard(scope)
        del self._owing[scope]
        stint.count_step()

    def _work_on(self, tx: Tx, chore: str, debt: Debt, stint: Stint) -> int | None:
        """Returns the place reached, or None at the end."""
        for place, step in self.chores[chore](tx, debt):
            step(tx)
            stint.count_step()
            if stint.is_over:
                return place
        stint.count_step()
        return None


def each_task(
    page_after: Callable[[int], Sequence[tuple[int, int | None]]], place: int, act: Callable[[Tx, Row], object]
) -> Steps:
    """Acts on the tasks of page after page. An entry is a place, and a task's seq or None to pass it over."""
    while page := page_after(place):
        for place, seq in page:
            if seq:
                yield place, partial(act_on, act, seq)
        if not seq:
            yield place, lambda _: None
        if len(page) < PAGE:
            return


def each_open_task(tx: Tx, debt: Debt, act: Callable[[Tx, Row], object], wanted: str, *values: object) -> Steps:
    """The user's open tasks below the debt's place that are `wanted`. Newest first, so that each is given its own
    cause and not a failed dependency's."""
    sql = f"""SELECT seq, iif({wanted}, seq, NULL) FROM tasks INDEXED BY tasks_by_state
              WHERE state = ? AND scope = ? AND seq < ? ORDER BY seq DESC LIMIT {PAGE}"""

    def page_after(place: int) -> list[tuple[int, int | None]]:
        found = [entry for state in OPEN_STATES for entry in tx.all(sql, *values, state, debt.scope, place)]
        return sorted(found, reverse=True)[:PAGE]

    return each_task(page_after, debt.place, act)


def next_seq(db: Reader) -> int:
    """The place from which a chore runs down through the tasks that exist now."""
    return int(db.one("SELECT ifnull(max(seq), 0) + 1 FROM tasks")[0])


def act_on(act: Callable[[Tx, Row], object], seq: int, tx: Tx) -> None:
    """A task that cannot take its step is set aside, and holds up no other."""
    culprits.for_task(tx, seq, lambda tx: act(tx, rows.get(tx, seq)))
