"""What must hold of checked tasks: at each change, turn and check, and once the faults have stopped."""

from collections import namedtuple

from covey import ENDINGS
from covey_node.checks import decisions
from covey_node.tasks import attempts, reports
from tests.simulation.outermost import commit_of, text_at

Ending = namedtuple("Ending", "state outcome label commit report")

_PASSING = ("verified", "nothing_changed")
_UNJUDGED = {"unchecked", "cancelled", "failed", "evidence_unavailable"}
# By ending, the outcomes and the labels that go with it.
_FITTING = {
    "completed": {("completed", label) for label in _PASSING} | {("failed", "failed")},
    "failed": {("failed", label) for label in _UNJUDGED} | {("blocked", "blocked"), ("blocked", "out_of_date")},
    "cancelled": {("cancelled", label) for label in _UNJUDGED},
    # A restored executor may go back to before the commit that its origin has accepted.
    "interrupted": {("failed", label) for label in (*_UNJUDGED, "out_of_date")},
}


def _told(name, task):
    label, why = task.verification.label, task.reason or task.verification.reason
    return f"{task.task_id}/{task.attempt} on {name} is {task.state}, {task.outcome}, {label} ({why})"


def _ending(task):
    report = task.report_chars, task.report[:40]
    return Ending(task.state, task.outcome, task.verification.label, task.worktree.commit, report)


def _faults(seen, job):
    return {kind for kind, name in seen.world.faults if name in job.nodes}


def of_each_change(seen, name, row, before):
    task, db = row.task, seen.world.stores[name].reader
    job, told, label = seen.jobs[task.task_id], _told(name, task), task.verification.label
    if name == job.executor:
        _follow_its_check(seen, name, task, before)
    if label in _PASSING:
        _the_label_is_earned(seen, name, row, job)
    if not row.ended:
        return
    assert (task.outcome, label) in _FITTING.get(task.state, ()), f"state, outcome and label agree, but {told}: {job}"
    first = seen.endings.setdefault((name, task.task_id, task.attempt), _ending(task))
    assert first == _ending(task), f"an attempt ends once, but after {first} {told}"
    # An origin that has forgotten a task, and is sent it again, cannot know that an ending is not all there is.
    if len(seen.asked[task.task_id, 1]) == 1:
        _the_report_is_whole(db, name, row, task)


def _follow_its_check(seen, name, task, before):
    key, was_checking = (name, task.task_id), bool(before) and before.state == "checking"
    if task.state in ("completed", "failed") or task.verification.label == "failed":
        seen.cut_off.discard(key)
    elif was_checking and task.state in ("interrupted", "cancelled"):
        seen.cut_off.add(key)
    elif task.state == "checking" and not was_checking and key in seen.cut_off:
        seen.met["a check repeated alone"] += 1


def _the_label_is_earned(seen, name, row, job):
    """An origin has it from its decision on, while the verdict is on its way to the executor."""
    task, found, told = row.task, row.task.verification, _told(name, row.task)
    assert task.state == "completed" or (task.state == "checking" and row.executor), f"verified is completed: {told}"
    texts = seen.passed[found.node, task.task_id]
    assert texts, f"verified work has passed a run, but {told}"
    if job.worktree:
        assert found.revision == task.worktree.commit in map(commit_of, texts), f"its own commit has passed, but {told}"
    # A restored executor that has forgotten the checkout's task knows of nobody else to ask.
    assert found.node == job.judge or (job.lender and "restore" in _faults(seen, job)), f"its judge decides: {told}"
    if name == found.node:
        decision = decisions.by_id(seen.world.stores[name].reader, row.scope, found.decision_id)
        made = (decision.status, decision.attempt, decision.commit)
        assert made == ("accepted", task.attempt, task.worktree.commit), f"a decision has accepted it, but {told}"


def _the_report_is_whole(db, name, row, task):
    chars = len(task.report) + sum(len(text) for _, text in reports.pieces(db, row, task.attempt))
    assert chars >= task.report_chars, f"a report is whole, but not that of {_told(name, task)}"


def of_a_turn(seen, name, turn, mends):
    which = f"turn {turn.number} of {turn.task_id}/{turn.attempt}"
    asked = seen.asked[turn.task_id, turn.attempt]
    assert {method for _, method in asked} != {"RecheckTask"}, f"a recheck starts no turn, but {which} ran"
    assert seen.starts[turn.task_id, turn.attempt, mends] <= len(asked), f"nothing runs unasked, but {which} did"
    assert mends or (name, turn.task_id) not in seen.cut_off, f"a cut-off check is repeated alone, but {which} ran"
    seen.cut_off.discard((name, turn.task_id))


def of_a_running_check(seen, name, decision):
    # A node that judges for a follow-up elsewhere has no record of it.
    if not decision.attempt:
        seen.met["a borrowed check"] += 1
        return
    seen.met["a recheck"] += decision.recheck
    task = seen.stored(name)[decision.task_id].task
    is_open = task.attempt == decision.attempt and task.state not in ENDINGS
    assert is_open, f"no check outlives its attempt, but {_told(name, task)}"


def at_the_end(seen):
    for breach in seen.broken:
        raise breach
    world = seen.world
    stored = {name: seen.stored(name) for name in world.stores}
    for name, tasks in stored.items():
        for row in tasks.values():
            assert row.ended, f"every task ends, but {_told(name, row.task)}"
    for name, store in world.stores.items():
        for table in ("decisions", "stages"):
            is_open = store.reader.one(f"SELECT 1 FROM {table} WHERE status IN ('waiting', 'running')")
            assert not is_open, f"all settles, but {name} has open {table}"
        for table in ("arrivals", "outbox"):
            assert not store.reader.one(f"SELECT 1 FROM {table}"), f"all settles, but not the {table} of {name}"
        assert not seen.checks_running[store], f"all settles, but a check runs on {name}"
    for (name, task_id, attempt), ending in seen.endings.items():
        db, row = world.stores[name].reader, stored[name][task_id]
        listed = [each.attempt for each in attempts.since(db, row, 1)]
        assert attempt in (*listed, row.task.attempt), f"every attempt is kept, but not {task_id}/{attempt} on {name}"
        kept = attempts.get(db, row, attempt)
        assert _ending(kept) == ending, f"every attempt is kept, but after {ending} {_told(name, kept)}"
        if len(seen.asked[task_id, 1]) == 1 or ("restore", row.executor) not in world.faults:
            _the_report_is_whole(db, name, row, kept)
    for task_id, job in seen.jobs.items():
        here, there = (row.task if (row := stored[name].get(task_id)) else None for name in (job.origin, job.executor))
        if here and there:
            _both_agree(seen, job, here, there)
        if here:
            _the_ending_is_earned(seen, job, here)


def _both_agree(seen, job, here, there):
    """What a restored node has forgotten it cannot agree on, and then one of the two says so."""
    told = f"both agree, but {_told(job.origin, here)} and {_told(job.executor, there)}"
    if here.attempt != there.attempt:
        withdrawn = here.attempt > there.attempt and here.state == "cancelled"
        assert withdrawn or "restore" in _faults(seen, job), told
    elif there.reason_code != "restored" and here.reason_code not in ("lost", "branch_lost", "not_verified"):
        ours, theirs = _ending(here), _ending(there)
        if ("restore", job.origin) in seen.world.faults and ours.label in ("evidence_unavailable", "cancelled"):
            theirs = theirs._replace(label=ours.label)
        assert ours == theirs, told


def _the_ending_is_earned(seen, job, task):
    told, faults = _told(job.origin, task), _faults(seen, job)
    if task.reason_code in ("lost", "branch_lost", "not_verified", "restored"):
        assert "restore" in faults, f"only a restore loses anything, but {told}"
    elif task.verification.label in _PASSING and job.worktree:
        assert text_at(seen.world.folder / job.origin, task.worktree.commit), f"its branch comes home, but {told}"
    elif task.state == "interrupted" and task.cancel_cause != "shutdown":
        assert faults & {"crash", "restore"}, f"a clean stop cuts no check off, but {told}"
    elif task.state == "failed" and job.manner == "passes" and task.verification.label != "out_of_date":
        assert "restore" in faults and task.verification.label != "failed", f"good work is not rejected, but {told}"
