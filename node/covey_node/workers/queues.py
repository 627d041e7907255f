"""The tasks that are ready for one worker, and the order in which it takes them."""

import itertools
import sys
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Container
from typing import NamedTuple

# A scope, and the name of one of its sessions.
Session = tuple[str, str]


# The rank and the line of a task that was placed here late, for which a slot was kept.
FIRST = -(2**32)
_PLACED = "(placed)"


class Entry(NamedTuple):
    # The lower goes first.
    rank: int
    arrival: int
    seq: int
    line: str
    session: Session


class WorkerQueue:
    """Each line is in order of rank and then of arrival, and the lines take turns.

    Only the first task of each idle session stands in its line, so that a long conversation is never searched.
    """

    def __init__(self) -> None:
        self.busy: set[Session] = set()
        self.kept_back: set[int] = set()
        self._entries: dict[int, Entry] = {}
        self._sessions: dict[Session, list[Entry]] = {}
        self._lines: OrderedDict[str, list[Entry]] = OrderedDict()
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_ready(self) -> bool:
        """Whether a task could start that no slot was kept for."""
        return len(self._lines) > (_PLACED in self._lines)

    def add(self, seq: int, line: str, session: Session, rank: int = 0, *, stays_behind: bool = False) -> None:
        """One that `stays_behind` overtakes nothing in its session, whatever its rank."""
        if stays_behind and session in self._sessions:
            rank = max(rank, self._sessions[session][-1].rank)
        if rank:
            # In a line that users share, a rank would put one of them ahead of the others.
            line = _PLACED if rank == FIRST else session[0]
        entry = Entry(rank, next(self._arrivals), seq, line, session)
        if session in self._sessions or session in self.busy or seq in self._entries or seq in self.kept_back:
            self.put_back(entry)
        else:
            # Most tasks have a session of their own.
            self._entries[seq], self._sessions[session] = entry, [entry]
            waiting = self._lines.setdefault(line, [])
            if waiting and waiting[-1].rank > rank:
                insort(waiting, entry)
            else:
                waiting.append(entry)

    def put_back(self, entry: Entry) -> None:
        """At the place from which it was removed."""
        self.remove(entry.seq)
        self._entries[entry.seq] = entry
        self._leave_line(entry.session)
        insort(self._sessions.setdefault(entry.session, []), entry)
        self._join_line(entry.session)

    def move_to_front(self, seq: int) -> Entry | None:
        """For one that has had its turn in vain, so that nothing overtakes it in its session. Returns it as it was."""
        if entry := self._entries.get(seq):
            self.put_back(entry._replace(rank=self._sessions[entry.session][0].rank, arrival=seq - sys.maxsize))
        return entry

    def remove(self, seq: int) -> Entry | None:
        if entry := self._entries.pop(seq, None):
            self._leave_line(entry.session)
            _take_out(self._sessions[entry.session], entry)
            if self._sessions[entry.session]:
                self._join_line(entry.session)
            else:
                del self._sessions[entry.session]
        return entry

    def take(self, halted_scopes: Container[str], few_sessions_to_pass: Container[Session] = ()) -> Entry | None:
        if _PLACED in self._lines:
            self._lines.move_to_end(_PLACED, last=False)
        for line, waiting in self._lines.items():
            for place, entry in enumerate(waiting):
                if entry.session[0] in halted_scopes:
                    break
                if entry.session not in few_sessions_to_pass:
                    self._lines.move_to_end(line)
                    if len(self._sessions[entry.session]) > 1:
                        return self.remove(entry.seq)
                    del waiting[place], self._sessions[entry.session], self._entries[entry.seq]
                    if not waiting:
                        del self._lines[line]
                    return entry
        return None

    def clear(self) -> None:
        for held in (self._entries, self._sessions, self._lines):
            held.clear()

    def occupy(self, session: Session) -> None:
        if session in self._sessions:
            self._leave_line(session)
        self.busy.add(session)

    def vacate(self, session: Session) -> None:
        self.busy.remove(session)
        if session in self._sessions:
            self._join_line(session)

    def keep_back(self, seq: int, session: Session, *, kept: bool) -> None:
        """A task that is kept back keeps its place, and nothing overtakes it in its session."""
        self._leave_line(session)
        (self.kept_back.add if kept else self.kept_back.discard)(seq)
        self._join_line(session)

    def _in_line(self, session: Session) -> list[Entry] | None:
        entries = self._sessions.get(session)
        return entries if entries and session not in self.busy and entries[0].seq not in self.kept_back else None

    def _join_line(self, session: Session) -> None:
        if entries := self._in_line(session):
            insort(self._lines.setdefault(entries[0].line, []), entries[0])

    def _leave_line(self, session: Session) -> None:
        if entries := self._in_line(session):
            _take_out(line := self._lines[entries[0].line], entries[0])
            if not line:
                del self._lines[entries[0].line]


def _take_out(entries: list[Entry], entry: Entry) -> None:
    del entries[bisect_left(entries, entry)]
