"""Asks a worker for its verdict, in a task of its own."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from covey.errors import CoveyError, WrongState
from covey.limits import PAGE_CHARS
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Base
from covey.v1.mesh_pb2 import Assignment
from covey.v1.task_pb2 import Task, TaskSpec
from covey.words import Outcome, ReviewStatus, State
from covey_node.reviews import prompts, rulings, side_tasks
from covey_node.reviews.exhibits import Exhibit
from covey_node.reviews.rulings import Ruling
from covey_node.reviews.side_tasks import SideTasks
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import reports
from covey_node.tasks.kinds import Kind
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.stores import Stores

_READ_CHARS = 10 * PAGE_CHARS


class Opinion(NamedTuple):
    ruling: Ruling
    # The review's task, which is empty if none could be started.
    task: Task
    # Why there is no verdict.
    lack: str = ""


class Reviewers:
    def __init__(self, db: Reader, lifecycle: Lifecycle, sides: SideTasks, stores: Stores, bases: Bases) -> None:
        self._db, self._lifecycle, self._sides, self._stores, self._bases = db, lifecycle, sides, stores, bases

    async def review(self, row: Row, suffix: str, work: Task) -> Opinion:
        """Asked again with the same suffix, it finds the task that it started before."""
        exhibits = await self._exhibits(row, [work])
        prompt = prompts.for_review(prompts.requests_of(self._db, row), exhibits[0], row.task.review.comment)
        return await self._ask(row, suffix, exhibits, prompt)

    async def compare(self, row: Row, suffix: str, works: Mapping[int, Task]) -> Opinion:
        """Of candidates, by their numbers. The checkout is the first one's."""
        exhibits = await self._exhibits(row, list(works.values()))
        prompt = prompts.for_choice(prompts.requests_of(self._db, row), dict(zip(works, exhibits, strict=True)))
        return await self._ask(row, suffix, exhibits, prompt)

    async def _exhibits(self, row: Row, works: Sequence[Task]) -> list[Exhibit]:
        store = await self._stores.open(row.scope, row.assignment(self._db).base)
        return [await Exhibit.of(store, work, prompts.MAX_DIFF_BYTES // len(works)) for work in works]

    async def _ask(self, row: Row, suffix: str, exhibits: Sequence[Exhibit], prompt: str) -> Opinion:
        task_id, first = side_tasks.id_for(row, f"review-{suffix}"), exhibits[0]
        try:
            if not (review := side_tasks.find(self._db, row, task_id)):
                base = await self._bases.at(row.scope, row.assignment(self._db).base, first.task.worktree.commit)
                review = await self._sides.write(row, partial(self._start, task_id, prompt, base))
            elif review.assignment(self._db).base.commit != first.task.worktree.commit:
                raise WrongState(f"{task_id} is the review of another commit")
        except CoveyError as error:
            raise_if_shortage(error)
            return Opinion(Ruling(ReviewStatus.NO_VERDICT), Task(), f"no review could be started: {error.message}")
        task = (review := await self._sides.ended(review.seq)).task

        def is_the_authors(line: str) -> bool:
            return first.short_commit not in line and any(exhibit.has(line) for exhibit in exhibits)

        ruling = rulings.read(self._end_of_report(review), is_the_authors)
        if task.state != State.COMPLETED:
            lack = f"it ended {task.state}" + (task.reason and f": {task.reason}")
        elif ruling.status == ReviewStatus.NO_VERDICT:
            lack = "its report has no clear `VERDICT: approve` or `VERDICT: changes` of its own"
        elif ruling.status == ReviewStatus.APPROVED and task.outcome != Outcome.COMPLETED:
            lack = f"its own result is {task.outcome}"
        else:
            return Opinion(ruling, task)
        return Opinion(Ruling(ReviewStatus.NO_VERDICT), task, f"the review {task_id} gave no verdict: {lack}")

    def _start(self, task_id: str, prompt: str, base: Base, tx: Tx, row: Row) -> Row:
        spec = TaskSpec(worker=row.task.review.reviewer, prompt=prompt, worktree=True)
        assignment = Assignment(task_id=task_id, kind=Kind.REVIEW, spec=spec, base=base)
        # Only a retry sets this one.
        assignment.timeout_s = row.assignment(tx).timeout_s
        assignment.base.deliver = False
        del assignment.base.notices[:]
        (place,) = self._sides.places(tx, row, spec, 1)
        review = self._sides.start(tx, row, assignment, place, f"Review of {row.task.task_id}")
        row.task.review.task_id = task_id
        self._lifecycle.save(tx, row)
        return review

    def _end_of_report(self, review: Row) -> str:
        total = review.task.report_chars
        start = max(total - _READ_CHARS, 0)
        text = "".join(reports.read_page(self._db, review, at).text for at in range(start, total, PAGE_CHARS))
        # The rest of a line could read as a whole one.
        return text.partition("\n")[2] if start else text
