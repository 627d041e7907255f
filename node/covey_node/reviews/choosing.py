"""The stage that starts a task's candidates, waits for all of them, and chooses one."""

from collections.abc import Callable, Sequence
from functools import partial

from covey.errors import CoveyError
from covey.shortage import raise_if_shortage
from covey.words import ME, CandidateVerdict, ReviewStatus, State
from covey_node.reviews import candidates, prompts, records, rulings, side_tasks
from covey_node.reviews.contests import Contests
from covey_node.reviews.records import Records
from covey_node.reviews.reviewers import Opinion, Reviewers
from covey_node.reviews.side_tasks import SideTasks
from covey_node.reviews.stage import no_verdict
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.kinds import Kind
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.rows import Row
from covey_node.tasks.settings import TaskSettings
from covey_node.tasks.stage_rows import Fail, Interrupted, Pass, Result
from covey_node.tasks.stages import Finish, Stage, Stages, Work
from covey_node.worktrees.stores import Stores

_LISTED_CHARS = 1800
_UNNAMED = "the reviewer named no candidate as the best, so they were reviewed from the smallest change up"


class Choosing(Stage):
    """All that it starts has an id that it can work out again, so after a crash it only waits for the same tasks."""

    name = "candidates"

    def __init__(
        self,
        db: Reader,
        lifecycle: Lifecycle,
        stages: Stages,
        stores: Stores,
        sides: SideTasks,
        contests: Contests,
        reviewers: Reviewers,
        kept: Records,
        settings: Callable[[], TaskSettings],
    ) -> None:
        self._db, self._lifecycle, self._stores, self._sides = db, lifecycle, stores, sides
        self._stages = stages
        self._contests, self._reviewers, self._records, self._settings = contests, reviewers, kept, settings

    def applies(self, db: Reader, row: Row) -> bool:
        return not row.task.worktree.commit

    def opened(self, tx: Tx, row: Row) -> str:
        if row.task.review.status == ReviewStatus.CHANGES:
            return "waiting for the candidate that was sent back"
        return f"waiting for its {row.assignment(tx).spec.best_of} candidates"

    async def run(self, work: Work) -> Finish:
        row = work.row
        try:
            seqs = await self._sides.write(row, self._start)
        except CoveyError as error:
            raise_if_shortage(error)
            failure = Fail(error.code, f"its candidates could not be started: {error.message}", blocked=True)
            return lambda tx, row: failure
        everyone = [await self._sides.ended(seq) for seq in seqs]
        store = await self._stores.open(row.scope, row.assignment(self._db).base)
        rejected = {each.task_id for each in row.task.candidates if each.verdict == CandidateVerdict.REJECTED}
        passed = (each for each in everyone if candidates.has_passed(each) and each.task.task_id not in rejected)
        ranks = {each.seq: await candidates.rank(store, each.task) for each in passed}
        if not (ranked := sorted((each for each in everyone if each.seq in ranks), key=lambda each: ranks[each.seq])):
            return partial(_none_passed, any(each.task.state == State.INTERRUPTED for each in everyone))
        if not row.task.review.reviewer:
            return partial(self._choose, ranked[0].seq)
        await self._sides.write(row, self._await_review)
        if row.task.review.reviewer == ME:
            return await super().run(work)
        return await self._have_reviewed(row, ranked, {each.seq: number for number, each in enumerate(everyone, 1)})

    def cut_off(self, tx: Tx, row: Row, why: Interrupted) -> None:
        self._records.withdraw(tx, row)
        self._sides.stop_all(tx, row)

    def candidate_ended(self, tx: Tx, side: Row) -> None:
        """A recheck may have failed the last one that the user had to choose from."""
        if side.task.kind == Kind.CANDIDATE and (row := side_tasks.served_by(tx, side)):
            self._end_without_a_choice(tx, row)

    def _end_without_a_choice(self, tx: Tx, row: Row) -> None:
        def finish(tx: Tx, row: Row) -> Result:
            self._records.withdraw(tx, row)
            states = (rows.require(tx, row.scope, each.task_id).task.state for each in row.task.candidates)
            return _none_passed(State.INTERRUPTED in states, tx, row)

        task = row.task
        is_asking = (task.review.reviewer, task.review.status) == (ME, ReviewStatus.PENDING)
        may_win = any(each.verdict in (CandidateVerdict.PENDING, CandidateVerdict.PASSED) for each in task.candidates)
        if is_asking and not (may_win or task.cancel_requested):
            self._stages.settle(tx, row, self, finish)

    def answered(self, tx: Tx, row: Row, commit: str) -> Result:
        """The user's answer, on the commit of a candidate that passed, is in the record."""
        review = row.task.review
        side = rows.require(tx, row.scope, candidates.to_choose_from(row.task)[commit].task_id)
        review.rounds += 1
        if review.status == ReviewStatus.APPROVED:
            return self._choose(side.seq, tx, row)
        return self._contests.send_back(tx, row, side, prompts.for_author("the user", review.comment, None))

    def _start(self, tx: Tx, row: Row) -> list[int]:
        if not row.task.candidates:
            own = row.assignment(tx)
            places = self._sides.places(tx, row, own.spec, own.spec.best_of)
            for number, place in enumerate(places, 1):
                side = self._sides.start(tx, row, candidates.assignment_for(row, own, number), place)
                row.task.candidates.append(candidates.entry_for(side))
            self._lifecycle.save(tx, row)
        return [rows.require(tx, row.scope, entry.task_id).seq for entry in row.task.candidates]

    def _await_review(self, tx: Tx, row: Row) -> None:
        review = row.task.review
        review.status, review.commit, review.by = ReviewStatus.PENDING, "", ""
        row.task.reason = f"waiting for {'you' if review.reviewer == ME else review.reviewer} to choose a candidate"
        self._lifecycle.save(tx, row)
        self._records.show(tx, row)
        self._end_without_a_choice(tx, row)

    async def _have_reviewed(self, row: Row, ranked: list[Row], numbers: dict[int, int]) -> Finish:
        """A comparison only says which to review first. An approval needs the whole diff, and a checkout of it."""
        attempt, comparison, opinions = row.task.attempt, None, list[tuple[Row, Opinion]]()
        if ranked[1:]:
            comparison = await self._reviewers.compare(row, f"{attempt}.0", {numbers[c.seq]: c.task for c in ranked})
            best = rulings.choice_in(comparison.ruling)
            ranked.sort(key=lambda each: numbers[each.seq] != best)
            is_unnamed = numbers[ranked[0].seq] != best
        for each in ranked:
            suffix = f"{attempt}.{numbers[each.seq]}" + f".{each.task.attempt}" * (each.task.attempt > 1)
            opinions.append((each, await self._reviewers.review(row, suffix, each.task)))
            if opinions[-1][1].ruling.status != ReviewStatus.CHANGES:
                break

        def finish(tx: Tx, row: Row) -> Result:
            if comparison:
                side_tasks.add_usage(row.task.review.usage, comparison.task.usage)
                if is_unnamed and _UNNAMED not in row.task.notices:
                    row.task.notices.append(_UNNAMED)
            return self._decide(opinions, tx, row)

        return finish

    def _decide(self, opinions: Sequence[tuple[Row, Opinion]], tx: Tx, row: Row) -> Result:
        review = row.task.review
        review.rounds += 1
        for each, opinion in opinions:
            records.note(row, opinion)
            review.commit = each.task.worktree.commit
            if review.status == ReviewStatus.CHANGES:
                candidates.judge(row, each.task.task_id, CandidateVerdict.REJECTED, review.comment)
        last, opinion = opinions[-1]
        if review.status == ReviewStatus.APPROVED:
            return self._choose(last.seq, tx, row)
        if review.status == ReviewStatus.NO_VERDICT:
            return no_verdict(opinion)
        best, opinion = opinions[0]
        if (left := self._settings().review_rounds - review.rounds) > 0 and (best := rows.get(tx, best.seq)).ended:
            records.show_verdict(review, opinion)
            review.commit = best.task.worktree.commit
            return self._contests.send_back(tx, row, best, prompts.for_author(review.by, review.comment, left))
        return Fail("review_rejected", f"no candidate was approved: {candidates.in_short(row.task, _LISTED_CHARS)}")

    def _choose(self, seq: int, tx: Tx, row: Row) -> Result:
        if not candidates.has_passed(winner := rows.get(tx, seq)):
            return Interrupted("no_candidate", f"{winner.task.task_id} was chosen, but has been rechecked meanwhile")
        self._contests.adopt(tx, row, winner)
        return Pass()


def _none_passed(any_cut_off: bool, tx: Tx, row: Row) -> Result:
    """Only the user may repeat work that was cut off."""
    task = row.task
    if any(entry.label == "failed" for entry in task.candidates):
        task.verification.label, task.verification.reason = "failed", "no candidate passed"
    reason = f"no candidate passed: {candidates.in_short(task, _LISTED_CHARS)}"
    return (Interrupted if any_cut_off else Fail)("no_candidate", reason)
