"""How one run of a repository's check came out, and the run on the base, which is made once for all who share it."""

import asyncio
import contextlib
import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from covey.ids import new_id
from covey.v1.check_pb2 import Decision
from covey_node.checks import decisions
from covey_node.checks.cases import Case, Record
from covey_node.checks.decisions import Finding, Status
from covey_node.checks.examiner import Examiner
from covey_node.checks.rolls import Roll
from covey_node.shortages import Say
from covey_node.worktrees.locks import Locks

_MOST_KEPT = 32
# Of a worker's settings, those that can change what passes in its sandbox.
_WALLS = {"sandbox", "readable", "writable", "network", "reach", "setup", "max_memory_mib", "max_pids", "max_tmp_mib"}


class Run(NamedTuple):
    finding: Finding
    roll: Roll
    # False for one that was killed, timed out or left no report, and so may have more tests than its roll.
    has_finished: bool = False

    @property
    def is_judged(self) -> bool:
        return self.finding.status in (Status.ACCEPTED, Status.REJECTED)


def aside(case: Case, commit: str, outputs: Path | None = None) -> Case:
    """The same check on another commit, with a decision that is never stored."""
    own = case.decision
    decision = Decision(id=new_id(), profile=case.profile.name, declared=own.declared, recheck=own.recheck)
    return replace(case, decision=decision, trial=commit, outputs=outputs)


class Runs:
    def __init__(self, examiner: Examiner) -> None:
        self._examiner, self._trying = examiner, Locks()

    async def of(self, case: Case, say: Say, record: Record = lambda _: None) -> Run:
        case.roll = roll = Roll()
        if case.is_unworked:
            case.is_excused = lambda found: found.code == "tests_failed"
        finding = await self._examiner.examine(case, record, say)
        return Run(finding, roll, decisions.has_finished(case.decision, finding))

    async def of_setup(self, case: Case, commit: str, say: Say) -> Run:
        """Only the `setup`, and anew: what it did earlier says nothing of a mirror that is down now."""
        other = aside(case, commit)
        other.only_sets_up = other.decision.recheck = True
        return await self.of(other, say)

    async def of_base(self, case: Case, say: Say, earlier: str = "") -> Run:
        """Or of an `earlier` commit. A recheck makes it anew, since something outside the work has then changed."""
        of_base = aside(case, earlier or case.base.commit)
        walls = case.worker.model_dump_json(include=_WALLS) if case.worker else ""
        key = hashlib.sha256(f"{of_base.commit} {case.base.outline} {case.profile.version} {walls}".encode())
        file = (await self._examiner.objects_of(of_base)).path / "tried" / key.hexdigest()
        # A run that was cut short names no tests, so it counts for no other task: none could be missed or tolerated.
        own = file.with_suffix(f".{case.row.seq}") if case.row.seq else None
        async with self._trying(file):
            for each in () if case.decision.recheck else filter(None, (file, own)):
                if known := await asyncio.to_thread(_load, each):
                    return known
            run = await self.of(of_base, say)
            if run.is_judged and (to := file if run.has_finished else own):
                await asyncio.to_thread(_keep, to, run)
            return run


def _load(file: Path) -> Run | None:
    try:
        status, code, reason, roll, has_finished = json.loads(file.read_bytes())
        file.touch()
        return Run(Finding(Status(status), code, reason), Roll(**roll), has_finished)
    except (OSError, ValueError, TypeError):
        return None


def _keep(file: Path, run: Run) -> None:
    """One that is lost is only made again."""
    with contextlib.suppress(OSError):
        file.parent.mkdir(exist_ok=True)
        finding = run.finding
        file.write_text(json.dumps([finding.status, finding.code, finding.reason, asdict(run.roll), run.has_finished]))
        for old in sorted(file.parent.iterdir(), key=lambda each: each.stat().st_mtime_ns)[:-_MOST_KEPT]:
            old.unlink()
