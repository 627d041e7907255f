"""What Covey must reach and what it aims at, and how each figure follows from the readings."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.load import IN_FLIGHT, TASKS_PER_S
from benchmarks.results import Results, Run
from benchmarks.sections import against, backlog, cli, drain, floods, idle, landing, peers, soak, stored, wake
from benchmarks.systems.catalog import ONE_NODE, PEERS, TWO_NODES


class Verdict(StrEnum):
    TARGET_MET = "target met"
    MUST_MET = "must met"
    MISSED = "missed"


@dataclass(frozen=True)
class Goal:
    measure: str
    # One for each round.
    values: Sequence[float]
    unit: str
    must: float
    target: float
    more_is_better: bool = False

    @property
    def verdict(self) -> Verdict:
        median = statistics.median(self.values)
        for bound, verdict in ((self.target, Verdict.TARGET_MET), (self.must, Verdict.MUST_MET)):
            if median >= bound if self.more_is_better else median <= bound:
                return verdict
        return Verdict.MISSED


def _ratios(run: Run, measure: str, subject: str, base: str) -> list[float]:
    return [a / b for a, b in zip(run.values(subject, measure), run.values(base, measure), strict=True)]


def _peers(run: Run) -> Iterator[Goal]:
    measured = [peer.name for peer in PEERS if peer.name in run.subjects]
    if not measured or not {ONE_NODE.name, TWO_NODES.name} <= set(run.subjects):
        return
    busiest = max(measured, key=lambda name: statistics.median(run.values(name, TASKS_PER_S)))
    quickest = min(measured, key=lambda name: statistics.median(run.values(name, peers.ROUND_TRIP_MS)))
    fastest = "the fastest peer" if len(measured) == len(PEERS) else f"the fastest of only {len(measured)} peers"
    local, across = (_ratios(run, TASKS_PER_S, covey.name, busiest) for covey in (ONE_NODE, TWO_NODES))
    round_trip = _ratios(run, peers.ROUND_TRIP_MS, ONE_NODE.name, quickest)
    measure = f"Throughput on one node, {IN_FLIGHT} in flight, against {fastest} ({busiest})"
    yield Goal(measure, local, "times", must=3, target=5, more_is_better=True)
    measure = "Throughput across two nodes, against that peer's local figure"
    yield Goal(measure, across, "times", must=1.5, target=3, more_is_better=True)
    measure = f"Median round trip on one node, against {fastest} ({quickest})"
    yield Goal(measure, round_trip, "times", must=1.5, target=1)


def _stored(run: Run) -> Iterator[Goal]:
    measure = f"Throughput with {run.sizes.stored_tasks:,} ended tasks stored, against an empty store"
    ratios = _ratios(run, TASKS_PER_S, stored.FILLED, stored.EMPTY)
    yield Goal(measure, ratios, "times", must=0.7, target=0.9, more_is_better=True)


def _drain(run: Run) -> Iterator[Goal]:
    short, long = run.subjects
    measure = f"Time to drain {long}, against {run.sizes.queued_tasks // 10:,}"
    yield Goal(measure, _ratios(run, drain.DRAIN_S, long, short), "times", must=12, target=10)


def _idle(run: Run) -> Iterator[Goal]:
    few, many = run.subjects
    extra_mb = [b - a for a, b in zip(run.values(few, idle.MB), run.values(many, idle.MB), strict=True)]
    yield Goal("Idle node, memory", run.values(few, idle.MB), "MB", must=100, target=75)
    yield Goal("Idle node, share of a core", run.values(few, idle.CORE_PERCENT), "%", must=0.5, target=0.5)
    yield Goal(f"{run.sizes.workers:,} sleeping workers, extra memory", extra_mb, "MB", must=50, target=20)


def _cli(run: Run) -> Iterator[Goal]:
    measure = f"{cli.LIST}, whole process, against {cli.IMPORT}"
    yield Goal(measure, _ratios(run, cli.MS, cli.LIST, cli.IMPORT), "times", must=3, target=2)


def _wake(run: Run) -> Iterator[Goal]:
    for subject, beyond in ((wake.SANDBOXED, "spawn and sandbox"), (wake.UNSANDBOXED, "spawn, with no sandbox")):
        measure = f"Waking a `command` worker, beyond the bare {beyond}"
        yield Goal(measure, run.values(subject, wake.BEYOND_MS), "ms", must=15, target=5)


def _backlog(run: Run) -> Iterator[Goal]:
    measure = "A backlog of twelve coding tasks on three nodes, against the ideal"
    yield Goal(measure, run.values(backlog.SUBJECT, backlog.TIMES_IDEAL), "times", must=1.3, target=1.1)


def _landing(run: Run) -> Iterator[Goal]:
    for are_good, entries, bar in ((True, "good entries", 2), (False, "entries of which one is bad", 8)):
        most = max(each.value for each in run.readings if (each.subject == landing.ALL_GOOD) == are_good)
        yield Goal(
            f"Most runs of the tests to land {run.sizes.landings} {entries}", [most], "runs", must=bar, target=bar
        )


def _against(run: Run) -> Iterator[Goal]:
    def pairs(subject: str) -> Iterator[tuple[float, float]]:
        return zip(run.values(subject, against.OWN), run.values(subject, against.OTHER), strict=True)

    for subject, where in ((against.ONE_NODE, "on one node"), (against.TWO_NODES, "across two nodes")):
        ratios = [own / other for own, other in pairs(subject)]
        yield Goal(f"Throughput {where}, against the last release", ratios, "times", 0.9, 1, more_is_better=True)
    more_ms = [own - other for own, other in pairs(against.SANDBOXED)]
    yield Goal("A task in the sandbox, beyond the last release's", more_ms, "ms", must=15, target=5)


def _soak(run: Run) -> Iterator[Goal]:
    # The first two parts are left to caches that fill.
    early, late = run.subjects[2], run.subjects[-1]
    growth = max(
        statistics.median(run.values(late, memory)) / statistics.median(run.values(early, memory)) - 1
        for memory in soak.MEMORIES
    )
    yield Goal(f"Growth of memory over {run.sizes.soak_s:g} s at full load", [growth * 100], "%", must=5, target=5)


def _floods(run: Run) -> Iterator[Goal]:
    def worst(measure: str) -> list[float]:
        return [max(reading.value for reading in run.readings if reading.measure == measure)]

    if any(reading.subject.endswith(floods.FAILED) for reading in run.readings):
        # Its figures are only those up to then, which could meet any goal.
        return
    yield Goal("Longest wait of another user, in any flood", worst(floods.WAIT_MS), "ms", must=250, target=100)
    yield Goal("Peak memory of a node, in any flood", worst(floods.PEAK_MB), "MB", must=300, target=200)


_BY_SECTION: dict[str, Callable[[Run], Iterator[Goal]]] = {
    "peers": _peers,
    "stored": _stored,
    "drain": _drain,
    "idle": _idle,
    "cli": _cli,
    "wake": _wake,
    "backlog": _backlog,
    "landing": _landing,
    "floods": _floods,
    "against": _against,
    "soak": _soak,
}


def goals(results: Results) -> list[Goal]:
    return [goal for name, derive in _BY_SECTION.items() if name in results for goal in derive(results[name])]
