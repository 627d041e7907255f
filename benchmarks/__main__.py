"""Runs the benchmarks in interleaved rounds. The tables go to stdout, and progress to stderr."""

import asyncio
import importlib
import pkgutil
import signal
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import click

from benchmarks import graphs, round_trips, systems, tables
from benchmarks.load import System

C = TypeVar("C", System, graphs.Case)
R = TypeVar("R")

_SLACK_S = 300


def find_systems() -> list[System]:
    names = [module.name for module in pkgutil.iter_modules(systems.__path__) if not module.name.startswith("_")]
    return [system for name in names for system in importlib.import_module(f"{systems.__name__}.{name}").SYSTEMS]


async def interleaved(
    cases: Sequence[C], repeats: int, measure: Callable[[C], Awaitable[R]], timeout_s: float
) -> dict[C, list[R]]:
    """Each round starts one case later, so that a drift of the machine falls on all alike."""
    results: dict[C, list[R]] = {case: [] for case in cases}
    for number in range(repeats):
        for position in range(len(cases)):
            case = cases[(number + position) % len(cases)]
            click.echo(f"Round {number + 1} of {repeats}: {case.name}", err=True)
            async with asyncio.timeout(timeout_s):
                results[case].append(await measure(case))
    return results


async def run(peers: Sequence[System], cases: Sequence[graphs.Case], repeats: int, phase_s: float) -> None:
    if task := asyncio.current_task():
        # Servers have sessions of their own, so they end only if this process unwinds.
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    click.echo(tables.conditions(repeats, phase_s))
    if peers:
        samples = await interleaved(peers, repeats, lambda s: round_trips.measure(s, phase_s), _SLACK_S + 2 * phase_s)
        click.echo("\n" + tables.round_trips({system.name: runs for system, runs in samples.items()}))
    if cases:
        click.echo("\n" + tables.plans(await interleaved(cases, repeats, lambda case: case.measure(), _SLACK_S)))


@click.command()
@click.option("--quick", is_flag=True, help="Three short rounds: about a minute.")
@click.option("--repeats", type=click.IntRange(1, 100), help="Rounds. By default 5.")
@click.option("--seconds", type=click.FloatRange(0.01, 600), help="Length of each timed phase. By default 5.")
@click.option("--only", metavar="WORD", multiple=True, help="Only the rows with this in their name. Repeatable.")
def main(quick: bool, repeats: int | None, seconds: float | None, only: Sequence[str]) -> None:
    """Measure Covey beside other systems, and print the tables as Markdown."""

    def chosen(cases: Sequence[C]) -> list[C]:
        return [case for case in cases if not only or any(word.lower() in case.name.lower() for word in only)]

    peers, cases = chosen(find_systems()), chosen(graphs.CASES)
    if not (peers or cases):
        raise click.BadParameter("no row has that in its name", param_hint="--only")
    try:
        asyncio.run(run(peers, cases, repeats or (3 if quick else 5), seconds or (1 if quick else 5)))
    except asyncio.CancelledError:
        raise click.Abort from None


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
