"""Turns results into the Markdown of docs/benchmarks.md."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.goals import Goal, goals
from benchmarks.results import Results, Run
from benchmarks.sections.catalog import SECTIONS
from benchmarks.systems.catalog import PEERS


def report(results: Results) -> str:
    return "\n\n".join(_paragraphs(results))


def number(value: float) -> str:
    """Three digits, or all those of the whole part."""
    places = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{places}f}"


def _paragraphs(results: Results) -> Iterator[str]:
    if reached := goals(results):
        yield _table(("Measure", "Result", "Must", "Target", "Verdict"), map(_verdict_row, reached))
    absent = [f"`{name}`" for name in SECTIONS if name not in results]
    if "peers" in results:
        absent += [peer.name for peer in PEERS if peer.name not in results["peers"].subjects]
    if absent:
        yield f"Not measured: {', '.join(absent)}."
    runs = {name: results[name] for name in SECTIONS if name in results}
    names_by_conditions = defaultdict(list)
    for name, run in runs.items():
        names_by_conditions[run.conditions].append(f"`{name}`")
    yield "A figure is the median of n readings, with the least and the greatest."
    for conditions, names in names_by_conditions.items():
        yield f"{', '.join(names)}: {conditions}"
    for name, run in runs.items():
        yield f"### {SECTIONS[name].title}"
        yield _table(("", *run.measures), _rows(run))
        count = len(run.values(run.subjects[0], run.measures[0]))
        yield f"n = {count}. `{name}` took {run.took_s:.0f} s, while other programs used {run.other_cores:.2f} cores."


def _verdict_row(goal: Goal) -> Sequence[str]:
    side = "≥" if goal.more_is_better else "≤"
    bounds = (f"{side} {bound:g} {goal.unit}" for bound in (goal.must, goal.target))
    return goal.measure, _spread(goal.values, f" {goal.unit}"), *bounds, goal.verdict


def _rows(run: Run) -> Iterator[Sequence[str]]:
    for subject in run.subjects:
        yield subject, *(_spread(run.values(subject, measure)) for measure in run.measures)


def _spread(values: Sequence[float], unit: str = "") -> str:
    if not values:
        return ""
    median, least, most = map(number, (statistics.median(values), min(values), max(values)))
    return f"{median}{unit}" if least == most else f"{median}{unit} ({least} to {most})"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(row) + " |" for row in (header, *rows))
    return "\n".join([head, "|---" + "|--:" * (len(header) - 1) + "|", *body])
