"""What must hold of a landing queue: at each move of its branch, at each commit, and once the faults have stopped."""

from collections import Counter

from tests.simulation.toy_git import MAIN, MARKER


def is_green(files):
    kinds = {path.partition(".")[0] for path in files}
    return "bad" not in kinds and not {"x", "y"} <= kinds


def _on(seen, tip):
    """The names of the work that a commit has, by git's word and not the queue's."""
    history = seen.git.history(tip)
    branches = [name for name in seen.jobs if seen.git.refs.get(f"refs/heads/{name}") in history]
    return seen.git.tasks_in(history) + branches


def _latest(seen):
    return {entry.name: entry for entry in seen.entries()}


def of_a_move(seen, old, new):
    git, names = seen.git, _on(seen, new)
    assert new in seen.passed, f"only what has passed as merged, but main is at {git.files(new)}"
    assert old in git.history(new), f"the user's commits are kept, but not {git.commits[old]}"
    assert max(Counter(names).values(), default=1) == 1, f"each lands once, but main has {names}"
    assert MARKER not in git.files(new)["list"], f"no marker lands, but main has {git.files(new)}"
    lost = set(git.files(old)["list"].split()) - set(git.files(new)["list"].split())
    assert not lost, f"no side is dropped, but {lost} is"
    for commit in set(git.history(new)) - set(git.history(old)):
        for name in git.tasks_in([commit]):
            missing = set(seen.jobs[name].after) - set(_on(seen, commit))
            assert not missing, f"nothing lands without what it builds on, but {name} lacks {missing}"
    # A named user's command cannot be held back between its look at the queue and its move.
    for name in set(names) - set(_on(seen, old)) if seen.is_owner else ():
        assert _latest(seen)[name].state == "passed", f"what was taken out stays out, but not {name}"


def of_each_commit(seen):
    names = _on(seen, seen.git.refs[MAIN])
    for entry in seen.entries():
        assert entry.state != "landed" or entry.name in names, f"landed is said only of what has, but of {entry.name}"
        if seen.is_owner and entry.state == "left_out" and entry == _latest(seen)[entry.name]:
            assert entry.name not in names, f"landed is said of all that has, but {entry.name} is left out"


def at_the_end(seen):
    for breach in seen.broken:
        raise breach
    names = _on(seen, seen.git.refs[MAIN])
    for entry in seen.entries():
        assert entry.ended_at, f"every entry ends, but {entry.name} is {entry.state}: {entry.reason}"
    for name, entry in _latest(seen).items():
        job, told = seen.jobs[name], f"{name} is {entry.state}: {entry.reason}"
        assert name not in names or entry.state == "landed", f"landed is said of all that has, but {told}"
        is_innocent = not (job.adds or job.after or entry.caused_by or name in seen.cancelled)
        assert entry.state == "landed" or not is_innocent, f"good work lands, but {told}"
        seen.met[entry.state + " after a repair" * bool(entry.rounds)] += 1
        seen.met["left out with another"] += "it builds on" in entry.reason
        seen.met["tested again"] += len(entry.passed_as) > 1
