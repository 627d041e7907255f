"""What is counted while the node works. Plain numbers: all of it runs on the event loop, for every task."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable
from functools import partial

from covey.v1.task_pb2 import Usage
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn, Runner

_WORK_BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 1800, 3600, 14_400)
_COMMIT_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Histogram:
    def __init__(self, bounds_s: tuple[float, ...]) -> None:
        self.bounds_s = bounds_s
        # The last is for what is past every bound.
        self.counts = [0] * (len(bounds_s) + 1)
        self.sum_s = 0.0

    def observe(self, took_s: float) -> None:
        # The wall clock can be set back.
        took_s = took_s if took_s > 0 else 0
        self.counts[bisect_left(self.bounds_s, took_s)] += 1
        self.sum_s += took_s


class Meters:
    def __init__(self, store: Store) -> None:
        self.accepted = 0
        self.endings = Counter[str]()
        self.outcomes = Counter[str]()
        self.tokens = Counter[str](input=0, output=0)
        self.queue_wait, self.turn_time = Histogram(_WORK_BOUNDS_S), Histogram(_WORK_BOUNDS_S)
        self.commit_time = Histogram(_COMMIT_BOUNDS_S)
        store.on_synced.append(self.commit_time.observe)

    def task_accepted(self, tx: Tx, row: Row) -> None:
        tx.after_commit(self._count_accepted)

    def around_turn(self, turn: ActiveTurn, run: Runner) -> Awaitable[None]:
        self.queue_wait.observe(turn.began_at - turn.row.task.queued_at)
        turn.findings.append(partial(self._turn_ends, turn.began_at, turn.row))
        return run(turn)

    def _turn_ends(self, began_at: float, begun: Row, tx: Tx, row: Row) -> None:
        tx.after_commit(partial(self.turn_time.observe, tx.now - began_at))
        if (after := row.task.usage).input_tokens or after.output_tokens:
            tx.after_commit(partial(self._count_tokens, begun.task.usage, after))

    def _count_tokens(self, before: Usage, after: Usage) -> None:
        self.tokens["input"] += max(after.input_tokens - before.input_tokens, 0)
        self.tokens["output"] += max(after.output_tokens - before.output_tokens, 0)

    def _count_accepted(self) -> None:
        self.accepted += 1

    def task_ended(self, tx: Tx, row: Row) -> None:
        state, outcome = row.task.state, row.task.outcome

        def count() -> None:
            self.endings[state] += 1
            self.outcomes[outcome] += 1

        tx.after_commit(count)
