"""The tasks whose turn could not begin for a shortage. Each is tried again ahead of its worker's queue."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from covey_node.shortages import Patience

# With this many a worker takes no others, since what they lack is then likely to be its own.
_MOST_OF_A_WORKER = 64


@dataclass(slots=True)
class _Entry:
    session: tuple[str, str]
    patience: Patience
    is_due: bool = False


class PutBack:
    """None holds a worker, but each keeps its session, so that nothing overtakes it there."""

    def __init__(self, stir: Callable[[str], None]) -> None:
        self._stir = stir
        self._of_worker: defaultdict[str, dict[int, _Entry]] = defaultdict(dict)

    def add(self, worker: str, seq: int, session: tuple[str, str], patience: Patience) -> None:
        entry = self._of_worker[worker][seq] = _Entry(session, patience)

        def come_due() -> None:
            entry.is_due = True
            self._stir(worker)

        asyncio.get_running_loop().call_later(patience.pauses.next_s(), come_due)

    def remove(self, worker: str, seq: int) -> Patience | None:
        entry = self._of_worker[worker].pop(seq, None)
        return entry.patience if entry else None

    def has(self, worker: str, seq: int) -> bool:
        return seq in self._of_worker[worker]

    def count(self, worker: str) -> int:
        return len(self._of_worker[worker])

    def is_full(self, worker: str) -> bool:
        return self.count(worker) >= _MOST_OF_A_WORKER

    def sessions(self, worker: str) -> set[tuple[str, str]]:
        return {entry.session for entry in self._of_worker[worker].values()}

    def due(self, worker: str) -> int | None:
        return next((seq for seq, entry in self._of_worker[worker].items() if entry.is_due), None)
