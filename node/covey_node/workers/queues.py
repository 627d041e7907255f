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
        if seq in self._line_of:
            self.remove(seq)
        if line not in self._lines:
            self._lines[line] = OrderedDict()
        self._lines[line][seq] = session
        self._line_of[seq] = line

    def remove(self, seq: int) -> bool:
        """Returns whether it was queued."""
        if (line := self._line_of.pop(seq, None)) is None:
            return False
        del self._lines[line][seq]
        if not self._lines[line]:
            del self._lines[line]
        return True

    def take(self, busy_sessions: set[tuple[str, str]]) -> int | None:
        for line, waiting in self._lines.items():
            for seq, session in waiting.items():
                if session not in busy_sessions:
                    self._lines.move_to_end(line)
                    self.remove(seq)
                    return seq
        return None
