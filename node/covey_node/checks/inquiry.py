"""Judges a commit by one check, on this node: as it is, against its base, and by the old tests."""

import hashlib
from collections import Counter
from dataclasses import replace
from functools import partial

from covey.v1.check_pb2 import Decision, Guard
from covey_node.checks import runs
from covey_node.checks.cases import Case, Record
from covey_node.checks.decisions import FIRST_SIGNAL_STATUS, OLD_TESTS_FAILED, SETUP_FAILED, Ending, Finding, Status
from covey_node.checks.declared import Declared
from covey_node.checks.examiner import Examiner
from covey_node.checks.rolls import Roll, counted, listed
from covey_node.checks.runs import Run, Runs
from covey_node.shortages import Say

# The name under which the run with `base_tests` put back is recorded.
OLD_TESTS = "old tests"

_MOST_RECORDED = 100
_OWN_REASON_CHARS = 1000
# With one of these, a run that has a report has told of all its tests.
_OF_A_TOLD_RUN = ("", "tests_failed", "no_tests", "too_few_tests")
# As when nothing compiles.
_NO_REPORT = ("report_missing", "report_unreadable")
_BAD_ENDINGS = (Ending.FAILED, Ending.TIMED_OUT)
_UNKNOWN = Run(Finding(Status.BLOCKED), Roll())


class Inquiry:
    def __init__(self, examiner: Examiner) -> None:
        self._examiner, self._runs = examiner, Runs(examiner)

    async def judge_by_profile(self, case: Case, record: Record, say: Say) -> Finding:
        """A node's profile asks for no names of tests."""
        found = await self._blamed(case, await self._examiner.examine(case, record, say), say)
        return await self._with_caches_filled(case, found, say)

    async def judge(self, case: Case, check: Declared, guard: Guard, record: Record, say: Say) -> Finding:
        return await self._with_caches_filled(case, await self._judge(case, check, guard, record, say), say)

    async def _with_caches_filled(self, case: Case, found: Finding, say: Say) -> Finding:
        """What a candidate has downloaded is thrown away, so without this each later check would begin from nothing."""
        is_judged = found.status in (Status.ACCEPTED, Status.REJECTED)
        if is_judged and case.has_lost_downloads and case.users_commit and not (case.trial or case.decision.recheck):
            await self._runs.of_base(case, say, case.users_commit)
        return found

    async def _judge(self, case: Case, check: Declared, guard: Guard, record: Record, say: Say) -> Finding:
        """A trial is run as it is, and its base only to see what is tolerated."""
        decision, base = case.decision, None
        if check.tolerate_base_failures and case.commit != case.base.commit:
            # First, since what a tolerated run has installed is kept as it ends.
            if (base := await self._runs.of_base(case, say)).finding.status == Status.INTERRUPTED:
                return base.finding
            case.is_excused = partial(_is_no_worse, case, base)
        own = await self._runs.of(case, say, record)
        if not (own.is_judged and decision.checks):
            return await self._blamed(case, own.finding, say)
        has_failed, is_guarded = own.finding.status == Status.REJECTED, bool(check.base_tests) and not case.trial
        if not ((has_failed and (check.tolerate_base_failures or not case.trial)) or (is_guarded and check.has_report)):
            return await self._by_old_tests(case, guard, own, None, say) if guard.commits else own.finding
        base = own if case.commit == case.base.commit else base or await self._runs.of_base(case, say)
        if base.finding.status == Status.INTERRUPTED:
            return base.finding
        _tell_of(base, decision)
        if has_failed:
            lost = Counter[str]() if is_guarded or case.trial else _lost(own.roll, base.roll)
            decision.tolerated = check.tolerate_base_failures and not lost and _is_no_worse(case, base, own.finding)
            if not decision.tolerated:
                return replace(own.finding, reason=_with_base(own, base, case))
            reason = f"{counted(own.roll.failing)} failed, as before the work began: {listed(own.roll.failing)}"
            own = own._replace(finding=Finding(Status.ACCEPTED, reason=reason))
        return await self._by_old_tests(case, guard, own, base, say) if is_guarded else own.finding

    async def _blamed(self, case: Case, found: Finding, say: Say) -> Finding:
        """A `setup` that fails, or installs too little, is the work's fault if it does not on the base."""
        base, has_failed = case.base, any(check.ending in _BAD_ENDINGS for check in case.decision.checks)
        if case.trial or not (found.status == Status.BLOCKED and has_failed and case.profile.setup and base.commit):
            return found
        # The base may hold a conflict, or unfinished work, that the worker was to mend.
        before = (base.commit, base.tests_from, base.sent if base.conflicts else "")
        for commit in dict.fromkeys(each for each in before if each not in ("", case.commit)):
            if found.code == SETUP_FAILED:
                other = await self._runs.of_setup(case, commit, say)
            else:
                other = await self._runs.of_base(case, say, commit)
            if other.finding.status == Status.INTERRUPTED:
                return other.finding
            if other.is_judged:
                why = f"the setup works on {commit[:12]}, before the work began, but with it {found.reason}"
                return Finding(Status.REJECTED, SETUP_FAILED, why, found.excerpt)
        return found

    async def _by_old_tests(self, case: Case, guard: Guard, own: Run, base: Run | None, say: Say) -> Finding:
        """The candidate passes its own tests. What it has cost the old ones is for the user to allow."""
        decision, old, doubts = case.decision, _UNKNOWN, list[str]()
        for commit in guard.commits:
            old = await self._put_back(case, commit, say)
            if not (old.is_judged or old.finding.code == SETUP_FAILED):
                return replace(old.finding, reason=f"with the old tests put back, {old.finding.reason}")
            if _hold(old, own, base or _UNKNOWN):
                break
        else:
            if guard.commits:
                if (base := base or await self._runs.of_base(case, say)).finding.status == Status.INTERRUPTED:
                    return base.finding
                _tell_of(base, decision)
                doubts.append(f"with {_touched(guard)} as before, {_failure(old, own, base)}")
                if not guard.insists and _never_passed(old, own, base):
                    decision.tolerated, why = False, f"it passes only by changing tests that failed before: {doubts[0]}"
                    return Finding(Status.REJECTED, OLD_TESTS_FAILED, why, old.finding.excerpt)
        before = (base or _UNKNOWN).roll
        lost = _lost(own.roll, before) | _lost(own.roll, old.roll)
        is_unknown = bool(base and not base.has_finished)
        # A conflict's markers may be why no test ran on the base.
        earlier = case.base.tests_from or (case.base.sent if case.base.conflicts and is_unknown else "")
        if earlier not in ("", case.base.commit) and own.roll.run is not None:
            if (sent := await self._runs.of_base(case, say, earlier)).finding.status == Status.INTERRUPTED:
                return sent.finding
            lost, is_unknown = lost | _lost(own.roll, sent.roll), not sent.has_finished
            before = before if own.roll.is_whole else sent.roll
        decision.lost.extend(list(lost)[:_MOST_RECORDED])
        if lost:
            doubts.append(
                f"{counted(lost)} that ran on the base no longer run{'s' * (lost.total() == 1)}: {listed(lost)}"
            )
        elif not (own.roll.is_whole and (before.is_whole or old.roll.is_whole)):
            if (fewer := (before.run or 0) - (own.roll.run or 0)) > 0:
                doubts.append(f"the base ran {before.run:,} tests, and it runs {fewer:,} fewer")
            if guard.deleted:
                doubts.append(f"it deletes {guard.deleted}")
            if guard.shortened and own.roll.run is None:
                doubts.append(f"it shortens {guard.shortened}, and with no `report` nothing shows which tests are left")
        if is_unknown:
            doubts.append("the check could not be tried on the base, so nothing shows that all its tests still run")
        if doubts:
            decision.question = "; ".join(doubts)
            cost = (guard.digest, sorted(lost.items()), sorted(_broken(old, own, base or _UNKNOWN)), len(doubts))
            counts = () if own.roll.is_whole else (before.run, own.roll.run)
            decision.test_change = hashlib.sha256(ascii((case.profile.version, cost, counts)).encode()).hexdigest()
        elif guard.commits:
            _note(decision, f"it changes {_touched(guard)}; the check {decision.profile} also passes without that")
        return own.finding

    async def _put_back(self, case: Case, commit: str, say: Say) -> Run:
        """Its last command goes on the case's record."""
        async with self._examiner.scratch() as outputs:
            run = await self._runs.of(other := runs.aside(case, commit, outputs), say)
            checks = case.decision.checks
            for last in [check for check in other.decision.checks if check.ending != Ending.NOT_RUN][-1:]:
                if checks[-1].name == OLD_TESTS:
                    del checks[-1]
                if (output := outputs / last.name).exists():
                    output.replace(self._examiner.outputs_of(case) / OLD_TESTS)
                checks.append(last)
                checks[-1].name = OLD_TESTS
        return run


def _lost(now: Roll, before: Roll) -> Counter[str]:
    return before.ran - now.ran if now.is_whole else Counter()


def _is_no_worse(case: Case, base: Run, found: Finding) -> bool:
    """A run that could load nothing fails just as its base did, whatever the candidate holds."""
    own = Run(found, case.roll or Roll())
    has_ended = found.code == "tests_failed" and case.decision.checks[-1].exit_status < FIRST_SIGNAL_STATUS
    has_enough = own.roll.is_whole and len(own.roll.passed) >= case.profile.min_tests
    return has_ended and has_enough and base.has_finished and own.roll.failing <= base.roll.failing


def _broken(old: Run, own: Run, base: Run) -> Counter[str]:
    """The old tests that pass only as the candidate has them."""
    dodged = (Counter(base.roll.passed) - old.roll.ran) & own.roll.ran if old.roll.is_whole else Counter()
    return (old.roll.failing - own.roll.failing) | dodged


def _hold(old: Run, own: Run, base: Run) -> bool:
    """Without the new tests, a run may well fall short of `min_tests`. A bare exit status may hide anything."""
    if old.roll.is_whole and base.roll.is_whole and old.finding.code in _OF_A_TOLD_RUN:
        return not _broken(old, own, base)
    return old.finding.status == Status.ACCEPTED


def _never_passed(old: Run, own: Run, base: Run) -> bool:
    """The commonest way to cheat is to rewrite the test that one was to make pass."""
    has_failed = base.finding.status == Status.REJECTED and (base.has_finished or base.finding.code in _NO_REPORT)
    return has_failed and _broken(old, own, base).keys().isdisjoint(base.roll.passed)


def _failure(old: Run, own: Run, base: Run) -> str:
    if broken := _broken(old, own, base):
        return f"{counted(broken)} would not pass: {listed(broken)}"
    return old.finding.reason[:500]


def _touched(guard: Guard) -> str:
    return ", ".join(filter(None, [guard.changed, guard.deleted]))


def _about(base: Run) -> str:
    if base.finding.status == Status.ACCEPTED:
        return "passed before the work began"
    if not (base.has_finished or base.finding.code in _NO_REPORT):
        return f"could not be tried on the base: {base.finding.reason[:300]}"
    if failing := base.roll.failing:
        return f"failed before the work began, in {counted(failing)}: {listed(failing)}"
    return f"failed before the work began: {base.finding.reason[:300]}"


def _tell_of(base: Run, decision: Decision) -> None:
    """In a notice, which outlasts the decision as the task's last."""
    decision.failed_before[:] = list(base.roll.failing)[:_MOST_RECORDED]
    if base.finding.status != Status.ACCEPTED:
        _note(decision, f"the check {decision.profile} {_about(base)}")


def _with_base(own: Run, base: Run, case: Case) -> str:
    reason = f"{own.finding.reason[:_OWN_REASON_CHARS].rstrip('.')}. The check {_about(base)}"
    if base.roll.failing and (new := own.roll.failing - base.roll.failing):
        reason += f". New: {listed(new)}"
    is_complete = own.finding.code == "tests_failed" and not (own.roll.broken or case.trial)
    if is_complete and (lost := _lost(own.roll, base.roll)):
        case.decision.lost.extend(list(lost)[:_MOST_RECORDED])
        reason += f". No longer run: {listed(lost)}"
    return reason


def _note(decision: Decision, notice: str) -> None:
    if (notice := notice.encode(errors="replace").decode()) not in decision.notices:
        decision.notices.append(notice)
