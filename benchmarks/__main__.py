"""Runs the chosen sections and keeps their results. The tables go to stdout, and progress to stderr."""

import asyncio
import dataclasses
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click
from pydantic import ValidationError

from benchmarks import chart, machine, results, tables
from benchmarks.floods.catalog import FLOODS
from benchmarks.results import Results, Run
from benchmarks.sections.catalog import SECTIONS
from benchmarks.servers import ROOT
from benchmarks.sizes import FULL, SMOKE, Sizes
from benchmarks.systems import catalog

_KEPT = ROOT / ".bench" / "results.json"
_PAGE = ROOT / "docs" / "benchmarks.md"
_BEGIN, _END = "<!-- figures: written by `make bench ARGS=--docs` -->\n", "<!-- end of figures -->\n"


async def _measure(names: Sequence[str], sizes: Sizes, found: Results, file: Path | None) -> None:
    for name in names:
        click.echo(f"Measuring {name}", err=True)
        conditions = machine.conditions(catalog.chosen(sizes.systems) if name == "peers" else [])
        began_at, others_s, readings = time.perf_counter(), machine.others_cpu_s(), []
        async for reading in SECTIONS[name].measure(sizes):
            readings.append(reading)
            if file:
                click.echo(f"  {reading.subject}: {reading.measure}: {tables.number(reading.value)}", err=True)
        took_s = time.perf_counter() - began_at
        found[name] = Run(readings, sizes, conditions, took_s, max(machine.others_cpu_s() - others_s, 0) / took_s)
        if file:
            results.write(file, found)


def _write_docs(found: Results) -> None:
    if "peers" not in found:
        raise click.ClickException("The chart needs the section `peers`, which has no kept results.")
    (picture := _PAGE.with_suffix(".svg")).write_text(chart.draw(found["peers"]), encoding="utf-8")
    before, rest = _PAGE.read_text(encoding="utf-8").split(_BEGIN)
    figures = f"\n![Covey beside other systems]({picture.name})\n\n{tables.report(found)}\n\n"
    _PAGE.write_text(before + _BEGIN + figures + rest[rest.index(_END) :], encoding="utf-8")


@click.command(epilog=f"SECTIONS: {', '.join(SECTIONS)}. By default all but against and soak.")
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)), metavar="[SECTIONS]...")
@click.option(
    "--rounds", type=click.IntRange(1, 100), help="By default 5, 3 in the slow sections, 1 in floods and 20 in against."
)
@click.option("--members", type=click.IntRange(2, 500), help="How many nodes `members` starts. By default 50.")
@click.option("--system", "words", metavar="WORD", multiple=True, help="In peers, only systems so named. Repeatable.")
@click.option("--flood", "floods", type=click.Choice(list(FLOODS)), multiple=True, help="Only this flood. Repeatable.")
@click.option(
    "--checkout",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Another checkout, with a .venv: for `against`, or to flood its nodes, which is kept only with --results.",
)
@click.option("--smoke", is_flag=True, help="All sections at tiny sizes, to check results. Kept only with --results.")
@click.option(
    "--results",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where each section's last run is kept. By default .bench/results.json.",
)
@click.option("--report", is_flag=True, help="Measure nothing: print the kept results.")
@click.option("--docs", is_flag=True, help="Measure nothing: write the kept results to docs/benchmarks.md and .svg.")
def main(
    sections: Sequence[str],
    rounds: int | None,
    members: int | None,
    words: tuple[str, ...],
    floods: tuple[str, ...],
    checkout: str | None,
    smoke: bool,
    file: Path | None,
    report: bool,
    docs: bool,
) -> None:
    """Measure Covey, and print the kept results of all sections as Markdown."""
    file = file or (None if smoke or (checkout and "floods" in sections) else _KEPT)
    try:
        found = results.read(file) if file else {}
    except ValidationError:
        raise click.ClickException(f"{file} does not hold results of this command. Name another file.") from None
    if report or docs:
        if sections or not found:
            raise click.UsageError("--report and --docs take no section, and need the results of an earlier run.")
    else:
        sizes = dataclasses.replace(SMOKE if smoke else FULL, systems=words, floods=floods, checkout=checkout or "")
        sizes = dataclasses.replace(sizes, members=members or sizes.members)
        if rounds:
            sizes = dataclasses.replace(sizes, rounds=rounds, long_rounds=rounds, flood_rounds=rounds, new_nodes=rounds)
        names = sections or [name for name, section in SECTIONS.items() if section.by_default or smoke]
        if checkout and not (list(names) in (["floods"], ["against"]) and Path(checkout, ".venv/bin/python").exists()):
            raise click.UsageError(
                "--checkout is for `floods` or `against` alone, and needs `make install` in that checkout."
            )
        _prepare(names, words)
        asyncio.run(_measure(names, sizes, found, file))
    if docs:
        _write_docs(found)
    click.echo(tables.report(found))


def _prepare(names: Sequence[str], words: Sequence[str]) -> None:
    for word in words:
        if not catalog.chosen([word]):
            raise click.BadParameter(f"no system has {word!r} in its name", param_hint="--system")
    if missing := list(machine.lacks(names, catalog.chosen(words) if "peers" in names else [])):
        raise click.ClickException("\n".join(missing))
    machine.clean_environment()
    # Servers have sessions of their own, so they end only if this process unwinds.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("Stopped."))
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("A measurement hung."))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
