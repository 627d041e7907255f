"""At the origin: when a checkout's work is moved to another place, finds the commit from which it goes on there."""

from collections.abc import Callable, Iterator, Sequence

from covey.errors import WrongState
from covey.v1.coding_pb2 import Base, Worktree
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import stage_rows, starts
from covey_node.tasks.places import Place
from covey_node.tasks.rows import Row
from covey_node.worktrees import bases
from covey_node.worktrees.stores import ObjectStore, Stores
from covey_node.worktrees.transfers import too_old


class Generations:
    def __init__(self, stores: Stores, is_of_first_release: Callable[[str], bool]) -> None:
        self._stores, self._is_of_first_release = stores, is_of_first_release

    def leaving(self, tx: Tx, moving: Sequence[Row], place: Place) -> None:
        """The base's own commit stays, so the whole change is judged against it as before."""
        in_checkout = [row for row in moving if row.task.worktree.branch and not row.assignment(tx).awaits_base]
        if not in_checkout or not (newest := starts.settled(tx, last := in_checkout[-1])):
            return
        store = ObjectStore(self._stores.path_of(last.scope, newest))
        commit = next(filter(store.has_kept, _commits(tx, last, newest)), newest.resumes_at)
        commit = "" if commit == (newest.move.start or newest.commit) else commit
        generation, moves = newest.generation + 1, newest.move.number
        for row in in_checkout:
            base = (assignment := row.assignment(tx)).base
            if base.move.number < moves:
                why = f"the worktree of {row.task.task_id} has since got a new base"
                raise WrongState(why, "Move the last task that worked in it.")
            base.generation, base.resumes_at = generation, commit
            base.needs = base.needs or (commit and "work from another place")
            if base.needs and place.executor and self._is_of_first_release(place.executor):
                raise too_old(place.executor, base)
            row.store_assignment(tx, assignment)


def arrived(tx: Tx, row: Row) -> None:
    """At its origin and its executor: the record shows no commit but the one that the task goes on from."""
    assignment, work = row.assignment(tx), row.task.worktree
    if not work.branch:
        return
    if not work.commit or work.commit != assignment.base.resumes_at:
        start = work.start if assignment.base.resumes_at and not row.sender else ""
        shown = Worktree(branch=work.branch, base=work.base, sent=work.sent, replaces=work.replaces, start=start)
        work.CopyFrom(shown)
    work.omitted = ""
    if assignment.spec.worktree:
        row.task.notices.extend([each for each in bases.notices_of(assignment.base) if each not in row.task.notices])


def _commits(db: Reader, row: Row, newest: Base) -> Iterator[str]:
    """What the checkout has been at since it came to its place and its base, the latest first."""
    era = starts.era_of(newest)
    sharing = [each for each in starts.sharing(db, row) if starts.era_of(each.assignment(db).base) == era]
    for each in sorted(sharing, key=lambda each: each.task.started_at or each.task.queued_at, reverse=True):
        since = each.assignment(db).moved_in
        stages = [stage.commit for stage in stage_rows.of_task(db, each) if stage.attempt >= since]
        yield from filter(None, [each.task.worktree.commit, *reversed(stages)])
