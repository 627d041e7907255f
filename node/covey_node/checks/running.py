"""Runs a profile's `setup` and commands on a bench, up to the first that fails, and says whose fault that is."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

from covey.shortage import Resource
from covey_node.checks import commands
from covey_node.checks.cases import Case, Record
from covey_node.checks.commands import Bench
from covey_node.checks.decisions import SETUP_FAILED, Ending, Finding, Status
from covey_node.checks.declared import FILE
from covey_node.checks.setups.running import Setup
from covey_node.shortages import Shortages
from covey_node.store.database import Store
from covey_node.workers.reruns import MAX_FAIR_RUNS, Reruns
from covey_node.workspaces import unseen

_EXCERPT_BYTES = 4000


async def run(
    store: Store,
    shortages: Shortages,
    case: Case,
    bench: Bench,
    setup: Setup,
    outputs: Path,
    reruns: Reruns,
    record: Record,
) -> Finding:
    decision, profile = case.decision, case.profile
    steps = ({"setup": profile.setup} if profile.setup else {}) | ({} if case.only_sets_up else profile.commands)
    checks = [decision.checks.add(name=name, ending=Ending.NOT_RUN) for name in steps]
    outputs.mkdir(parents=True, exist_ok=True)
    for check, command in zip(checks, steps.values(), strict=True):
        if check is not checks[0] and _is_full(shortages):
            return _filled_the_disk(reruns)
        shortages.require_none()
        decision.status, check.ending = Status.RUNNING, Ending.RUNNING
        await store.write_until_stored(record)
        is_setup = check.name not in profile.commands
        report = profile.report if isinstance(profile.command, str) and not is_setup else None
        output_file = outputs / check.name
        bench.limits.met = ""
        try:
            if is_setup:
                objection = await setup.run(check, output_file)
            else:
                objection = await commands.run(bench, command, check, output_file, report)
        except OSError:
            if not _is_full(shortages, Resource.DISK):
                raise
            check.ending = Ending.FAILED
            return _filled_the_disk(reruns)
        if objection:
            if not bench.limits.met:
                reruns.doubt(await asyncio.to_thread(commands.lack_named_in, output_file))
            excerpt = _end_of(output_file)
            if cause := bench.limits.cause(f"{excerpt} {objection.reason}"):
                objection = replace(objection, reason=f"{objection.reason}, and {cause}")
            advice = unseen.advice(excerpt, bench.confinement, _whose_settings(case))
            if is_setup:
                reason = f"the profile's {objection.reason}: {excerpt[-600:]}{advice}"
                return Finding(Status.BLOCKED, SETUP_FAILED, reason, excerpt)
            if program := commands.missing_program(command, check, excerpt):
                keys = f"`setup` and `env` in {FILE}" if decision.declared else "`setup`, `env` and `readable`"
                reason = f"the check could not run: {program} was not found. See {keys}"
                return Finding(Status.BLOCKED, "check_cannot_run", reason, excerpt)
            return Finding(Status.REJECTED, objection.code, objection.reason + advice, objection.explain(excerpt))
    return Finding(Status.ACCEPTED)


def _is_full(shortages: Shortages, *suspects: Resource) -> bool:
    return not {Resource.DISK, Resource.INODES}.isdisjoint(shortages.look(*suspects))


def _whose_settings(case: Case) -> str:
    if case.decision.declared:
        return f"the worker {case.row.task.worker}" if case.worker else 'a worker, and give the check `on = "executor"`'
    return f"the profile {case.profile.name}" + (f" or the worker {case.row.task.worker}" if case.worker else "")


def _filled_the_disk(reruns: Reruns) -> Finding:
    """For a run that could not go on."""
    reruns.doubt()
    return Finding(Status.REJECTED, "disk_filled", f"its commands filled the disk in each of {MAX_FAIR_RUNS} runs")


def _end_of(file: Path) -> str:
    with file.open("rb") as output:
        output.seek(max(os.fstat(output.fileno()).st_size - _EXCERPT_BYTES, 0))
        return output.read().decode(errors="replace").strip()
