"""Gives the slots that are offered to the tasks that wait: users take turns, and each task gets the best on offer."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import partial

from covey.v1.node_pb2 import Worker
from covey_node.clock import Alarm, Clock, Stint
from covey_node.placing import repositories
from covey_node.placing.lines import Ask, Lines
from covey_node.placing.offering import MOST_WANTED, Offering
from covey_node.placing.offers import ANSWER_S, Offers, Wanted
from covey_node.placing.prospects import Prospects
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.kinds import Kind
from covey_node.tasks.places import Place
from covey_node.tasks.readiness import Readiness
from covey_node.tasks.rows import Row

_RIVALS = """SELECT executor, worker FROM side_tasks AS own CROSS JOIN side_tasks AS other USING (serves)
             CROSS JOIN tasks ON seq = other.task WHERE own.task = ? AND hold = '' AND settled_at IS NULL"""


class Matching:
    def __init__(
        self,
        node: str,
        store: Store,
        clock: Clock,
        readiness: Readiness,
        halted_scopes: Collection[str],
        lines: Lines,
        prospects: Prospects,
        offers: Offers,
        offering: Offering,
    ) -> None:
        self._node, self._store, self._clock, self._readiness = node, store, clock, readiness
        self._halted_scopes, self._lines, self._prospects = halted_scopes, lines, prospects
        self._offers, self._offering = offers, offering
        # By scope and handle: when that user last got that worker.
        self._served: dict[tuple[str, str], int] = {}
        self._servings = itertools.count(1)
        self._stirred = False
        self._alarm = Alarm(clock, self._stir)
        self._looked = asyncio.Event()
        offers.on_news = self._stir

    def waits(self, tx: Tx, row: Row) -> None:
        self._lines.add(tx, row)
        self._stirred = True
        tx.after_commit(self._stir_if_missed)

    def left(self, tx: Tx, row: Row) -> None:
        self._stirred |= self._lines.remove(tx, row.seq)

    def workers_changed(self) -> None:
        if self._lines:
            self._stir()

    def match(self, tx: Tx) -> None:
        """Before each commit, ahead of the start of turns."""
        if self._stirred:
            self._offers.want(tx, self._wanted(tx))
        self._offering.share(tx)
        if not self._stirred:
            return
        weighed = self._place_all(tx)
        # The tasks of a user who owes a stop are looked at again with each commit, until it is paid.
        self._stirred = weighed is None or any(scope in self._halted_scopes for scope in self._lines.by_scope)
        tx.on_rollback(partial(setattr, self, "_stirred", True))
        self._offers.answer(self._wanted(tx), lambda node: weighed is None or node in weighed)
        tx.after_commit(self._store.stir if weighed is None else self._announce)
        if weighed:
            self._alarm.set(self._clock.now() + ANSWER_S)
        if not self._lines:
            self._served.clear()
            self._prospects.forget()

    async def placed_if_free(self, row: Row) -> Row:
        """For the answer to a send, which names the worker if one was free: waits for the nodes that were asked."""
        deadline = self._clock.now() + 2 * ANSWER_S
        while self._is_about_to_go(row.seq) and self._clock.now() < deadline:
            self._alarm.set(self._clock.now() + ANSWER_S)
            await self._looked.wait()
        return rows.get(self._store.reader, row.seq)

    def _is_about_to_go(self, seq: int) -> bool:
        db, offers = self._store.reader, self._offers
        if not (ask := self._lines.ask_of(seq)):
            # The commit that places it may be under way.
            return rows.get(db, seq).hold == rows.Hold.WORKER
        able = self._prospects.able(db, ask)
        asked = (worker for worker in able if offers.may_yet_offer(worker) or offers.free(worker))
        return self._lines.position(seq) <= sum(worker.concurrency for worker in asked)

    def _announce(self) -> None:
        self._looked.set()
        self._looked = asyncio.Event()

    def _stir(self) -> None:
        self._stirred = True
        self._store.stir()

    def _stir_if_missed(self) -> None:
        """A later step of the same commit may have put it in line."""
        if self._stirred:
            self._store.stir()

    def _open_asks(self) -> list[Ask]:
        by_scope = self._lines.by_scope
        return [ask for scope, lines in by_scope.items() if scope not in self._halted_scopes for ask in lines]

    def _wanted(self, db: Reader) -> Wanted:
        wanted = defaultdict[str, dict[str, int]](dict)
        for ask in self._open_asks():
            waiting = len(self._lines.by_scope[ask.scope][ask])
            for worker in self._prospects.able(db, ask):
                slots = wanted[worker.node]
                slots[worker.name] = min(slots.get(worker.name, 0) + waiting, worker.concurrency, MOST_WANTED)
        return dict(wanted)

    def _place_all(self, tx: Tx) -> set[str] | None:
        """Returns the nodes whose offers a task may yet take, if no better one comes. None if time has run out."""
        stint, weighed = Stint(self._clock), dict[str, str]()
        choices = {ask: self._prospects.able(tx, ask) for ask in self._open_asks()}
        while choices := self._still_open(choices, weighed):
            if stint.is_over:
                return None
            ask = self._whose_turn(choices)
            line = self._lines.by_scope[ask.scope][ask]
            seq = line[0][1]
            if culprits.for_task(tx, seq, partial(self._place, ask, seq, len(line), choices[ask])) is False:
                weighed.update((worker.handle, worker.node) for worker in choices[ask])
            else:
                self._lines.remove(tx, seq)
            if ask.continues:
                choices[ask] = self._prospects.able(tx, ask)
            stint.count_step()
        return set(weighed.values())

    def _still_open(self, choices: dict[Ask, list[Worker]], weighed: Collection[str]) -> dict[Ask, list[Worker]]:
        return {
            ask: free
            for ask, workers in choices.items()
            if ask in self._lines.by_scope.get(ask.scope, ())
            and (free := [worker for worker in workers if self._offers.free(worker) and worker.handle not in weighed])
        }

    def _whose_turn(self, choices: dict[Ask, list[Worker]]) -> Ask:
        """Each user's first task, and of those the one whose user has gone longest without these workers."""

        def head(ask: Ask) -> tuple[int, int]:
            return self._lines.by_scope[ask.scope][ask][0]

        def last_served(ask: Ask) -> tuple[int, int]:
            return max(self._served.get((ask.scope, worker.handle), 0) for worker in choices[ask]), head(ask)[1]

        firsts = {ask.scope: ask for ask in sorted(choices, key=head, reverse=True)}
        return min(firsts.values(), key=last_served)

    def _place(self, ask: Ask, seq: int, waiting: int, free: list[Worker], tx: Tx) -> bool:
        """Returns False if it is to wait for an answer first."""
        row, offers = rows.get(tx, seq), self._offers
        drawbacks = self._drawbacks_for(tx, row)
        best = min(free, key=lambda worker: (drawbacks(worker), offers.busyness(worker), worker.node != self._node))
        rank = (drawbacks(best), offers.busyness(best))
        better = (w for w in self._prospects.able(tx, ask) if offers.may_yet_offer(w) and (drawbacks(w), 0) < rank)
        if waiting <= sum(worker.concurrency for worker in better):
            return False
        # What continues a session stays where it is put, so that nothing overtakes it there.
        assignment = row.assignment(tx)
        wish = None if ask.continues or assignment.follows else assignment.wish
        executor = "" if best.node == self._node else best.node
        self._readiness.send_to(tx, row, Place(executor, best.name, best.persistent, wish))
        offers.use(best, seq)
        if not executor:
            self._offering.use(self._node, best.name)
        self._served[ask.scope, best.handle] = next(self._servings)
        return True

    def _drawbacks_for(self, db: Reader, row: Row) -> Callable[[Worker], tuple[int, bool]]:
        """How many of its rival candidates a worker has, and whether its node lacks the repository."""
        rivals = db.all(_RIVALS, row.seq) if row.task.kind == Kind.CANDIDATE else ()
        counts = Counter((executor or self._node, worker) for executor, worker in rivals)
        holders = {self._node, *repositories.peers_with(db, row)} if row.task.worktree.branch else None
        return lambda worker: (counts[worker.node, worker.name], holders is not None and worker.node not in holders)
