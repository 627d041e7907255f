"""The tasks that are ready for one worker, and the order in which it takes them."""

from collections import OrderedDict


class WorkerQueue:
    """Each line is in order of arrival, and the lines take turns."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, OrderedDict[int, tuple[str, str]]] = OrderedDict()
        self._line_of: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._line_of)

    def add(self, seq: int, line: str, session: tuple[str, str]) -> None:
        self.remove(seq)
        self._lines.setdefault(line, OrderedDict())[seq] = session
        self._line_of[seq] = line

    def remove(self, seq: int) -> None:
        if (line := self._line_of.pop(seq, None)) is not None:
            del self._lines[line][seq]
            if not self._lines[line]:
                del self._lines[line]

    def take(self, busy_sessions: set[tuple[str, str]]) -> int | None:
        for line, waiting in self._lines.items():
            for seq, session in waiting.items():
                if session not in busy_sessions:
                    self._lines.move_to_end(line)
                    self.remove(seq)
                    return seq
        return None
