"""Draws the `peers` section as an SVG of bars. Its colours read on a light and on a dark page."""

import statistics
from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.load import IN_FLIGHT, TASKS_PER_S
from benchmarks.results import Run
from benchmarks.sections.peers import ROUND_TRIP_MS
from benchmarks.systems.catalog import ONE_NODE, TWO_NODES
from benchmarks.tables import number

_INK, _COVEY, _PEER = "#737b85", "#2f81f7", "#a3abb5"
_NAMES_PX, _PANEL_PX, _BARS_PX, _TOP_PX, _ROW_PX, _BAR_PX = 195, 315, 245, 56, 30, 18
_PANELS = (
    (TASKS_PER_S, "Tasks a second", f"{IN_FLIGHT} in flight; more is better"),
    (ROUND_TRIP_MS, "Round trip, ms", "one in flight; less is better"),
)


def draw(run: Run) -> str:
    systems = sorted(run.subjects, key=lambda name: -statistics.median(run.values(name, TASKS_PER_S)))
    width, height = _NAMES_PX + _PANEL_PX * len(_PANELS), _TOP_PX + _ROW_PX * len(systems) + 34
    note = f"Bars are medians and lines the range (n = {run.sizes.rounds}). Every system syncs to disk."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="14" fill="{_INK}">',
        "<title>Throughput and round trip of Covey beside other systems</title>",
        *(_text(_NAMES_PX - 10, _middle(row) + 5, name, 'text-anchor="end"') for row, name in enumerate(systems)),
    ]
    for position, (measure, title, subtitle) in enumerate(_PANELS):
        left = _NAMES_PX + position * _PANEL_PX
        lines += [_text(left, 22, title, 'font-weight="700"'), _text(left, 42, subtitle, 'font-size="13"')]
        lines += _bars(run, measure, systems, left)
    return "\n".join([*lines, _text(_NAMES_PX, height - 10, note, 'font-size="13"'), "</svg>", ""])


def _bars(run: Run, measure: str, systems: Sequence[str], left: int) -> Iterator[str]:
    scale = _BARS_PX / max(value for name in systems for value in run.values(name, measure))
    for row, name in enumerate(systems):
        values, y = run.values(name, measure), _middle(row)
        median, least, most = statistics.median(values), left + min(values) * scale, left + max(values) * scale
        colour = _COVEY if name in (ONE_NODE.name, TWO_NODES.name) else _PEER
        yield f'<path d="M{left} {y}h{median * scale:.1f}" stroke="{colour}" stroke-width="{_BAR_PX}"/>'
        yield f'<path d="M{least:.1f} {y - 4}v8m0 -4H{most:.1f}m0 -4v8" stroke="{_INK}" stroke-width="1.5"/>'
        yield _text(most + 7, y + 5, number(median), 'font-weight="600"')


def _middle(row: int) -> int:
    return _TOP_PX + row * _ROW_PX + _ROW_PX // 2


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'
