"""What must hold once the faults have stopped."""

from collections import Counter

from covey.v1.task_pb2 import InboxEntry
from covey_node.tasks import reports, rows

PLAIN_BUT_TIED = """SELECT task_id FROM tasks WHERE plain AND (
    parent IS NOT NULL OR has_children AND executor = '' OR seq IN (
    SELECT needs FROM dependencies UNION SELECT task FROM dependencies UNION SELECT task FROM waits
    UNION SELECT waiter FROM waits UNION SELECT reader FROM inbox
    UNION SELECT task FROM watchers WHERE state NOT IN ('open', 'done')))"""

_UNSETTLED_GRANTS = "SELECT 1 FROM unconfirmed UNION SELECT 1 FROM outlived UNION SELECT 1 FROM errands"


def check(cores, seen):
    stored = {
        name: {row.task.task_id: row for row in rows.select(core.store.reader, "")} for name, core in cores.items()
    }
    _nothing_is_lost(cores, stored, seen)
    _nothing_starts_twice(seen)
    _each_ends_once_and_alike(stored, seen)
    _each_parent_is_told_once(cores, stored, seen)
    owners = cores["a"].store.reader.column("SELECT owner FROM items")
    assert sorted(seen.winners) == owners, f"an item has one owner: {seen.winners}"
    for task_id, users in seen.users_seen.items():
        assert len(users) == 1, f"a user never changes: {task_id} ran for {users}"
    for name, core in cores.items():
        watched = core.store.reader.column("SELECT sender FROM watchers JOIN tasks ON tasks.seq = watchers.task")
        assert not any(watched), f"only origins watch, but {name} watches a peer's task"
        assert not core.store.reader.column(PLAIN_BUT_TIED), f"{name} takes a short cut for a task that has ties"
        assert not core.store.reader.one("SELECT 1 FROM outbox"), f"all settles, but {name} has an outbox"
        assert not core.store.reader.one(_UNSETTLED_GRANTS), f"all settles, but {name} keeps something of a grant"
        for task_id, row in stored[name].items():
            assert not row.task.open_descendants, f"a grant ends with its family, but not that of {task_id}"
            is_stopped = task_id.partition(".")[0] in seen.cancelled
            assert is_stopped or row.task.reason_code != "permission_denied", f"a grant ended too soon for {task_id}"
        assert all(row.ended for row in stored[name].values()), f"all settles, but {name} has open tasks"


def _nothing_is_lost(cores, stored, seen):
    for task_id, (origin, user) in seen.accepted.items():
        assert task_id in stored[origin], f"no accepted task is lost, but {task_id} is"
        task = (row := stored[origin][task_id]).task
        assert task.user == user, f"a user never changes: {task_id}"
        if task.state == "completed":
            report = task.report + "".join(text for _, text in reports.pieces(cores[origin].store.reader, row))
            assert len(report) == task.report_chars, f"the report of {task_id} is not whole"
            assert set(report.split()) == {f"{task_id}/{task.attempt}"}, f"{task_id} has another attempt's report"


def _nothing_starts_twice(seen):
    for (task_id, attempt, turn), count in seen.starts.items():
        assert count == 1, f"nothing starts twice, but turn {turn} of {task_id} did"
        # A dependent that never ran gets another attempt when what it needs is retried.
        ran = {each for name, each, _ in seen.starts if name == task_id}
        number = len(ran) if task_id in seen.dependents else attempt
        assert number <= seen.attempts_asked[task_id], f"nothing starts twice, but {task_id} had an attempt unasked"


def _each_ends_once_and_alike(stored, seen):
    for (task_id, _), endings in seen.endings.items():
        assert len(endings) == len({node for node, *_ in endings}), f"each ends once, but {task_id} ended {endings}"
        assert len({(state, report) for _, state, report in endings}) == 1, f"each ends alike, but not {task_id}"
    for tasks in stored.values():
        for task_id, row in tasks.items():
            if row.sender and (copy := stored[row.sender][task_id].task).attempt == row.task.attempt:
                assert (copy.state, copy.report) == (row.task.state, row.task.report), (
                    f"{task_id} differs at its origin"
                )


def _each_parent_is_told_once(cores, stored, seen):
    assert all(count == 1 for count in seen.told.values()), f"each parent is told once: {seen.told.most_common(1)}"
    for name, core in cores.items():
        entries = core.store.reader.column("SELECT entry FROM inbox WHERE kind = 'ending'")
        kept = Counter(InboxEntry.FromString(entry).task_id for entry in entries)
        children = [row.task for row in stored[name].values() if row.parent is not None]
        assert kept == {child.task_id: 1 for child in children}, f"each ending is kept once: {name} has {kept}"
        for child in children:
            if (parent := stored[name][child.parent_id].task).state == "completed":
                assert seen.told[parent.task_id, parent.attempt, child.task_id, 1], f"{child.task_id} was never told"
