"""Which tests a run had, by name, so that two runs can be compared."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

MOST_NAMES = 100_000
_NAME_CHARS = 200
_LISTED_CHARS = 500
# What differs between two copies of one test: the copy's path, and the line of a doctest.
_INCIDENTAL = re.compile(r"/(?:[^/\s\[]++/){0,64}?checks/copies/[\w-]++/work/| \(line \d+\)")


@dataclass(slots=True)
class Roll:
    """Two tests may have one name. Skipped ones are not here."""

    passed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    # Files and programs that failed outside their tests, as when they cannot be loaded.
    broken: list[str] = field(default_factory=list)
    # As the report counts them. None if there was no report to read.
    run: int | None = None
    # Whether the report names all that it counts.
    is_whole: bool = False

    @property
    def failing(self) -> Counter[str]:
        return Counter(self.failed + self.broken)

    @property
    def ran(self) -> Counter[str]:
        return Counter(self.passed + self.failed)

    def add(self, names: list[str], name: str) -> None:
        if len(self.passed) + len(self.failed) + len(self.broken) < MOST_NAMES:
            name = _INCIDENTAL.sub("", name[: 10 * _NAME_CHARS]).encode(errors="replace").decode()
            if len(name) > _NAME_CHARS:
                name = f"{name[: _NAME_CHARS - 9]}…{hashlib.sha256(name.encode()).hexdigest()[:8]}"
            names.append(" ".join(name.split()))

    def close(self, passed: int, failed: int) -> None:
        self.run = passed + failed
        self.is_whole = len(self.passed) >= passed and len(self.failed) + len(self.broken) >= failed

    def take(self, other: "Roll") -> None:
        self.passed, self.failed, self.broken = other.passed, other.failed, other.broken
        self.run, self.is_whole = other.run, other.is_whole


def listed(names: Iterable[str]) -> str:
    """The first few, for a sentence."""
    everyone, shown = list(names), list[str]()
    for name in everyone:
        if shown and sum(map(len, shown)) + len(name) + 2 * len(shown) > _LISTED_CHARS:
            return f"{', '.join(shown)} and {len(everyone) - len(shown):,} more"
        shown.append(name)
    return ", ".join(shown)


def counted(names: Counter[str]) -> str:
    return f"{names.total():,} test{'s' * (names.total() != 1)}"
